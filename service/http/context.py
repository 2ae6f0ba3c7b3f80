from .request import CONTEXT as CONTEXT
from .request import RequestContext as RequestContext
