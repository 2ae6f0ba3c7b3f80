from .request import read_body as read_body
