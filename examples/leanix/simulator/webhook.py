"""A PUSH webhook."""

import json
from collections.abc import Callable

from .workspace import Workspace

# Whatever Retry-After says: there is no sign that LeanIX reads it.
_RETRY_EVERY = 50.0

# Posts a body, and gives the status of the reply.
Post = Callable[[bytes], int]


class Webhook:
    """Sends each event until it gets a 2xx. Later events queue behind one that fails."""

    def __init__(self, workspace: Workspace, post: Post) -> None:
        self._workspace = workspace
        self._post = post
        self._delivered = 0
        self._retry_at = 0.0
        self.refusals = 0

    def tick(self, elapsed: float) -> None:
        if elapsed < self._retry_at:
            return
        for event in self._workspace.events_from(self._delivered):
            if not 200 <= self._post(json.dumps(event).encode()) < 300:
                self.refusals += 1
                self._retry_at = elapsed + _RETRY_EVERY
                return
            self._delivered += 1
