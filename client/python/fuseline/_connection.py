"""What both clients share: the channel, its credentials, and each call's options."""

import copy
import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

import grpc

from fuseline._buffers import Joiner
from fuseline._calls import request_fields
from fuseline._errors import translate

File: TypeAlias = str | os.PathLike[str]
Priority: TypeAlias = Literal["high", "normal", "low"]
_Self = TypeVar("_Self", bound="Connection")

_MOST_BYTES = 2**31 - 1
_RETRY_POLICY = {
    "initialBackoff": "0.05s",
    "backoffMultiplier": 2,
    "maxBackoff": "1s",
    # A server that is shutting down cancels the calls that it had received but not yet taken.
    "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
}


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca`, the server's certificate must be signed by a public authority."""

    ca: File | None = None
    certificate: File | None = None  # The client's own, for a server that asks for one.
    key: File | None = None
    server_name: str | None = None  # In the server's certificate, if it is not the address's host.

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("a client's certificate and its key go together")


def _read(path: File | None) -> bytes | None:
    return None if path is None else Path(path).read_bytes()


def _channel_options(attempts: int) -> list[tuple[str, Any]]:
    config: dict[str, Any] = {"loadBalancingConfig": [{"round_robin": {}}]}
    if attempts > 1:
        policy = _RETRY_POLICY | {"maxAttempts": attempts}
        config["methodConfig"] = [{"name": [{}], "retryPolicy": policy}]
    return [
        ("grpc.service_config", json.dumps(config)),
        ("grpc.max_receive_message_length", -1),
        ("grpc.per_rpc_retry_buffer_size", _MOST_BYTES),
        # By default a restarted or new replica would go unnoticed for minutes.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ]


def _is_ours_to_repeat(failure: Any) -> bool:
    """gRPC never repeats a call that had headers: a proxy's error page, or an answer cut off."""
    if failure.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return False
    cut_off = any(key == "fuseline-ok" for key, _ in failure.initial_metadata() or ())
    return cut_off or "http2 header with status: 5" in (failure.details() or "")


class Connection:
    _grpc: Any = grpc

    def __init__(
        self,
        address: str = "127.0.0.1:8001",
        *,
        timeout: float | None = None,
        tls: Tls | None = None,
        token: str | None = None,
        attempts: int = 5,
    ) -> None:
        """Connects at the first call.

        `address` is HOST:PORT, where each address of the host is a replica, or any other gRPC name,
        such as "ipv4:10.0.0.1:8001,10.0.0.2:8001" or "unix:PATH". `timeout` is in seconds, for all
        the `attempts` at a call. `token` is $FUSELINE_TOKEN by default.
        """
        token = (os.environ.get("FUSELINE_TOKEN", "") if token is None else token).strip()
        if not re.fullmatch("[!-~]*", token):
            raise ValueError("a token is one word of ASCII")
        options = _channel_options(attempts)
        if tls is None:
            self._channel = self._grpc.insecure_channel(address, options)
        else:
            if tls.server_name is not None:
                options.append(("grpc.ssl_target_name_override", tls.server_name))
            files = _read(tls.ca), _read(tls.key), _read(tls.certificate)
            credentials = grpc.ssl_channel_credentials(*files)
            self._channel = self._grpc.secure_channel(address, credentials, options)
        self._methods = {
            name: self._channel.unary_unary(f"/fuseline.v1.Fuseline/{name}")
            for name in ("Execute", "RegisterGraph", "ListModels", "ListDevices")
        }
        self._metadata = (("authorization", f"Bearer {token}"),) if token else None
        self._timeout, self._attempts = timeout, attempts
        self._priority = b""
        self._joiner = Joiner()

    def with_options(
        self: _Self, *, timeout: float | None = None, priority: Priority | None = None
    ) -> _Self:
        """A client that shares this one's connections. What is not given stays as it is."""
        other = copy.copy(self)
        if timeout is not None:
            other._timeout = timeout
        if priority is not None:
            other._priority = request_fields(priority=priority.upper())
        return other

    def _join(self, method: str, parts: Sequence[Any]) -> bytes:
        request = self._joiner.join([*parts, self._priority] if method == "Execute" else parts)
        if len(request) > _MOST_BYTES:
            raise ValueError(f"the request has {len(request)} bytes, but the limit is 2 GiB")
        return request

    def _left(self, began: float) -> float | None:
        return None if self._timeout is None else max(0, began + self._timeout - time.monotonic())

    def _start(self, method: str, request: bytes, began: float) -> Any:
        return self._methods[method](request, timeout=self._left(began), metadata=self._metadata)

    def _pause_after(self, failure: Any, attempt: int, began: float) -> float:
        """Raises, unless the call is to be repeated."""
        if attempt < self._attempts and _is_ours_to_repeat(failure):
            pause, left = 0.05 * 2.0 ** (attempt - 1), self._left(began)
            return pause if left is None else min(pause, left)
        raise translate(failure) from None
