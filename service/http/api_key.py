from .middleware import has_key as has_key
from .middleware import key_digest as key_digest
