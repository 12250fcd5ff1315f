"""Copies of bodies, taken as their readers go."""

from collections.abc import Iterator
from typing import Any


class Kept(bytearray):
    """The start of a body."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def add(self, piece: object) -> None:
        """Files and generators are passed over: reading them here would use them up."""
        if isinstance(piece, bytes | bytearray | memoryview):
            self.extend(piece[: self._limit - len(self)])


class Tee:
    """Stands in for a binary stream, with just the methods that the stream has."""

    def __init__(self, stream: Any, kept: Kept) -> None:
        self._stream = stream
        self._kept = kept

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._stream, name)
        if not name.startswith("read"):
            return method

        def read(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            if name.startswith("readinto"):
                self._kept.add(memoryview(args[0])[: result or 0])
            else:
                self._kept.add(b"".join(result) if name == "readlines" else result)
            return result

        return read

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")
