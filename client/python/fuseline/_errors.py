"""An exception for each status that a server answers with."""

from typing import Any

from fuseline._wire import message


class Error(Exception):
    """A call failed. `code` is gRPC's, and `request_id` finds it in the server's log."""

    code: str = "UNKNOWN"
    request_id: str | None = None


class InvalidArgument(Error, ValueError):
    """The request can never run. `reason` is a stable word, and `op` and `node` are at fault."""

    reason: str = ""
    op: str = ""
    node: str = ""


class NotFound(Error, LookupError):
    """The server has no such model."""


class DeadlineExceeded(Error, TimeoutError):
    """The timeout passed."""


class ResourceExhausted(Error):
    """The server is busy, or the request does not fit its device."""


class Unavailable(Error, ConnectionError):
    """No replica could take the call, in several attempts."""


class Unauthenticated(Error):
    """The token is missing or unknown."""


class PermissionDenied(Error):
    """The token lacks the right."""


class Internal(Error):
    """A device or a compiler failed."""


_CLASSES: dict[str, type[Error]] = {kind.__name__.upper(): kind for kind in Error.__subclasses__()}


def translate(failure: Any) -> Error:
    """From a grpc.RpcError."""
    code = failure.code().name
    error = _CLASSES.get(code.replace("_", ""), Error)(failure.details())
    trailers = {key: value for key, value in failure.trailing_metadata() or ()}  # noqa: C416
    error.code, error.request_id = code, trailers.get("x-request-id")
    if isinstance(error, InvalidArgument):
        status = message("StatusDetails").FromString(trailers.get("grpc-status-details-bin", b""))
        for detail in status.details:
            cause = message("ValidationFailure").FromString(detail.value)
            error.reason, error.op, error.node = cause.reason, cause.op, cause.node
    return error
