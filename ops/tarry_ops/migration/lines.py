"""Reads JSON Lines, and takes long inputs a little at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from tarry.config import Settings
from tarry.errors import TarryError
from tarry.payload import parse_json
from tarry.recorder.deliveries import Delivery

Item = TypeVar("Item")

# Inside a JSON string, one byte of a body can take six characters.
_ESCAPING = 6
_BESIDE_THE_BODY = 1024 * 1024
_BATCH_ITEMS = 1000
_BATCH_BYTES = 8 * 1024 * 1024


def read_lines(settings: Settings, path: Path, read: Callable[[bytes], Item]) -> Iterator[Item]:
    """What `read` makes of each line that is not empty. Its errors get the line's number."""
    limit = _ESCAPING * settings.max_body + _BESIDE_THE_BODY
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(partial(file.readline, limit), ""), 1):
                try:
                    if len(line) == limit:
                        raise ValueError("It is too long. Put one event on each line.")
                    # Files that were joined keep their byte order marks.
                    if text := line.strip().removeprefix("\ufeff"):
                        yield read(_utf8(text))
                except (ValueError, TarryError) as error:
                    raise TarryError(f"{path}, line {number}: {error}") from None
    except OSError as error:
        raise TarryError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_recording(settings: Settings, path: Path) -> Iterator[Delivery]:
    def delivery(line: bytes) -> Delivery:
        try:
            return msgspec.convert(parse_json(line), Delivery)
        except ValueError as error:
            raise ValueError(
                f"It is not a line that tarry.recorder wrote ({error}). Remove it, or name the "
                "file that the Recorder was given."
            ) from None

    return read_lines(settings, path, delivery)


def batches(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) >= _BATCH_ITEMS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise ValueError("It is not UTF-8 text. Unpack the file, or save it as UTF-8.") from None
