"""Loopback ports for local servers."""

import itertools
import random
import socket
from collections.abc import Iterator

LOOPBACK = "127.0.0.1"

# Below the ephemeral range, so that no outgoing connection takes the port of a stopped server.
_RANGE = range(15000, 32000)


def shuffled(ports: range) -> Iterator[int]:
    return itertools.cycle(random.SystemRandom().sample(ports, len(ports)))


candidates = shuffled(_RANGE)


def is_free(port: int, host: str = LOOPBACK) -> bool:
    try:
        socket.create_server((host, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """A port that nothing listens on, different on each call."""
    return next(filter(is_free, candidates))
