"""The two protocols. Both send msgpack over a WebSocket, and nothing that they receive is ever executed."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import msgpack
import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect
from websockets.uri import parse_uri

from vla_robust.errors import InputError, ServerError, first_line
from vla_robust.policies.adapters.remote.settings import OPENPI, VLA_EVAL, ServerSettings

LARGEST_MESSAGE = 2**24
GREETING_WAIT = 1.0
"""Seconds. openpi's server speaks first, and vla-eval's waits to be greeted."""
VLA_EVAL_VERSION = 1


class Connection:
    """To one process of a server. Any failure closes it, so that a late answer is never taken for the next.

    Attributes:
        protocol: the one that the server turned out to speak.
        metadata: what the server said of itself.
    """

    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._key, self._open = settings, _api_key(settings), ExitStack()
        self._socket: Any = None
        self._number, self._in_episode, self.closed = 0, False, False
        self.protocol: str = settings.protocol or VLA_EVAL
        with self._exchange():
            self.metadata = self._connect()

    def start_episode(self, instruction: str) -> None:
        """The server forgets what it planned. openpi's protocol has no word for that but a new connection."""
        with self._exchange():
            if self.protocol == VLA_EVAL:
                if self._in_episode:
                    self._send("episode_end", {})
                self._send("episode_start", {"task": {"name": instruction, "task_description": instruction}})
            elif self._in_episode:
                if not self._socket.ping().wait(self._settings.timeout):  # So it is still the same process.
                    raise TimeoutError
                self._open.close()
                self._connect()
            self._in_episode = True

    def ask(self, observation: dict[str, Any]) -> np.ndarray:
        """The server's chunk, steps × actions. A lone action is a chunk of one."""
        with self._exchange():
            self._send("observation", observation)
            answer = self._receive()
            if self.protocol == VLA_EVAL:
                answer = self._payload(answer, "action")
            if (key := self._settings.actions) not in answer:
                raise ValueError(f"its answer has no {key!r}, only {[*answer]}. Name the entry as `actions`")
            return _chunk(answer[key])

    def without_key(self, text: str) -> str:
        """A server may repeat the key in its metadata or its errors, which are stored and logged."""
        return text.replace(self._key, "***") if self._key else text

    def close(self) -> None:
        self.closed = True
        self._open.close()

    def _connect(self) -> dict[Any, Any]:
        # With a socket of our own, frames go to this address alone: to no proxy, and after no redirect.
        address = parse_uri(self._settings.address)
        direct = socket.create_connection((address.host, address.port), self._settings.timeout)
        self._open.enter_context(direct).settimeout(None)
        opening = connect(
            self._settings.address,
            sock=direct,
            additional_headers={"Authorization": f"Api-Key {self._key}"} if self._key else {},
            compression=None,
            max_size=LARGEST_MESSAGE,
            ping_interval=None,  # A server that is computing answers no ping.
            open_timeout=self._settings.timeout,
            close_timeout=1,
        )
        self._socket = self._open.enter_context(opening)
        return self._greet()

    def _greet(self) -> dict[Any, Any]:
        if self.protocol == OPENPI:
            return self._receive()
        first = None
        with suppress(TimeoutError):
            if self._settings.protocol != VLA_EVAL:
                first = self._receive(GREETING_WAIT)
        if first is None:
            self._send("hello", {"protocol_version": VLA_EVAL_VERSION})
            first = self._receive()
            if {"type", "payload", "seq"} <= first.keys():
                return self._payload(first, "hello")
            # It was slow, and will answer the greeting with an error.
            raise ValueError("it speaks openpi's protocol. Put `protocol: openpi` in its YAML file")
        self.protocol = OPENPI
        return first

    def _send(self, kind: str, payload: dict[str, Any]) -> None:
        self._number += 1
        if self.protocol == VLA_EVAL:
            payload = {"type": kind, "payload": payload, "seq": self._number, "timestamp": time.time()}
        self._socket.send(msgpack.packb(payload, default=self._packed))

    def _packed(self, array: np.ndarray) -> dict[Any, Any]:
        entries = {
            "__ndarray__": True,
            "data": array.tobytes(),
            "dtype": array.dtype.str,
            "shape": array.shape,
        }
        return {key.encode(): value for key, value in entries.items()} if self.protocol == OPENPI else entries

    def _receive(self, patience: float | None = None) -> dict[Any, Any]:
        data = self._socket.recv(patience or self._settings.timeout)
        if isinstance(data, str):  # openpi's traceback.
            raise ValueError(f"it raised {data.strip().rpartition('\n')[2][:500]}")
        message = msgpack.unpackb(data, strict_map_key=False)
        if not isinstance(message, dict):
            raise ValueError(f"it sent a {type(message).__name__} where a map is due")
        return message

    def _payload(self, message: dict[Any, Any], kind: str) -> dict[Any, Any]:
        found = message.get("type"), message.get("seq")
        if found[0] == "error":
            raise ValueError(f"it raised {str(message.get('payload'))[:500]}")
        if found != (kind, self._number) or not isinstance(message.get("payload"), dict):
            raise ValueError(f"it sent the message {found} where {kind, self._number} is due")
        return message["payload"]

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """`send` has no time-out, and would wait for ever on a server that has stopped reading."""
        late = threading.Event()

        def give_up() -> None:
            late.set()
            with suppress(OSError, AttributeError):
                self._socket.socket.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(self._settings.timeout, give_up)
        timer.start()
        try:
            yield
        except (OSError, WebSocketException, msgpack.UnpackException, ValueError, TypeError) as error:
            cause = str(error) if type(error) is ValueError else first_line(error)
            if late.is_set() or isinstance(error, TimeoutError):
                cause = f"no answer within {self._settings.timeout:g} s (`timeout`)"
            self.close()
            cause = self.without_key(cause)
            raise ServerError(f"The policy server {self._settings.shown} failed: {cause}.") from None
        finally:
            timer.cancel()


def _api_key(settings: ServerSettings) -> str:
    if (variable := settings.api_key_variable) is None:
        return ""
    if not (key := os.environ.get(variable, "").strip()):
        raise InputError(f"The environment variable {variable} (`api_key_variable`) is not set. Set it.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {variable} has a line break or a character beyond ASCII. Set it again.")
    return key


def _chunk(value: Any) -> np.ndarray:
    if isinstance(value, dict):
        entries = {key.decode() if isinstance(key, bytes) else key: each for key, each in value.items()}
        if not {"__ndarray__", "data", "dtype", "shape"} <= entries.keys():
            raise ValueError(f"its actions are a map of {[*entries]}, and no array")
        if (dtype := np.dtype(str(entries["dtype"]))).kind not in "iuf":
            raise ValueError(f"its actions are of the type {dtype}, and only numbers are read")
        value = np.frombuffer(entries["data"], dtype).reshape(entries["shape"])
    chunk = np.atleast_2d(np.array(value, np.float32))
    if chunk.ndim == 3 and len(chunk) == 1:
        chunk = chunk[0]
    if chunk.ndim != 2 or not chunk.size or not np.isfinite(chunk).all():
        raise ValueError(f"its actions, of shape {chunk.shape}, are not steps × finite numbers")
    return chunk
