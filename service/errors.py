"""The reasons to refuse a request. Each has its status code, and the middleware makes the reply."""


class RequestError(Exception):
    status = 500


class BadRequest(RequestError):
    status = 400


class Unauthorized(RequestError):
    status = 401


class NotFound(RequestError):
    status = 404


class MethodNotAllowed(RequestError):
    status = 405


class RequestTimeout(RequestError):
    status = 408


class TooLarge(RequestError):
    status = 413


class UnsupportedEncoding(RequestError):
    status = 415


class ClientDisconnected(RequestError):
    status = 499  # Only ever logged and counted, under the number that nginx gave it.


class Unavailable(RequestError):
    status = 503


class Overloaded(Unavailable):
    def __str__(self) -> str:
        return f"the server is overloaded: {self.args[0]}; try again shortly"
