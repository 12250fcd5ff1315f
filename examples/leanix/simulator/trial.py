"""Every story at once in one workspace, on a clock that the caller moves."""

from collections.abc import Callable

from .api import TECHNICAL_USER, Api
from .stories import EDITOR, STORIES, Person, second_owner_left
from .webhook import Post, Webhook
from .workspace import Workspace, owners_of

_LEFT = "A second owner left in place"
# After the last save: ten minutes, the sender's next retry, and some to spare.
_AFTERMATH = 13 * 60.0
_GIVE_UP = 90 * 60.0


class Trial:
    """`clock` is what Tarry's own clock reads. In the stories, time runs `speed` times as fast."""

    def __init__(self, clock: Callable[[], float], api_token: str, post: Post, speed: float = 1):
        self.workspace = Workspace(clock)
        self.api = Api(self.workspace, api_token)
        self.webhook = Webhook(self.workspace, post)
        stories = STORIES | {_LEFT: second_owner_left}
        self.people = {title: Person(self.workspace, title) for title in stories}
        self._playing = {story(self.people[title]): 0.0 for title, story in stories.items()}
        self._speed = speed
        self._began_at = self._last_pause_end = 0.0
        self._created = ""
        # Minutes from the start, or None if it has not happened.
        self.enriched_after: float | None = None
        self.rule_enforced_after: float | None = None

    def begin(self) -> None:
        self._began_at = self.workspace.clock()
        self._created = self.workspace.add("Route Planner", by=EDITOR)
        for person in self.people.values():
            person.open()

    def tick(self) -> bool:
        """Do what is due. Returns whether the trial goes on."""
        elapsed = self._elapsed(self.workspace.clock())
        for story, resume_at in list(self._playing.items()):
            if resume_at <= elapsed:
                self._last_pause_end = elapsed
                if (minutes := next(story, None)) is None:
                    del self._playing[story]
                else:
                    self._playing[story] = elapsed + minutes * 60
        self.webhook.tick(elapsed)
        self._observe()
        waiting = None in (self.enriched_after, self.rule_enforced_after) and elapsed < _GIVE_UP
        return bool(self._playing) or waiting or elapsed < self._last_pause_end + _AFTERMATH

    def _observe(self) -> None:
        workspace, left = self.workspace, self.people[_LEFT]
        minutes = self._elapsed(workspace.clock()) / 60
        if self.enriched_after is None and workspace.sheets[self._created].get("description"):
            self.enriched_after = minutes
        acted = any(each[:2] == (TECHNICAL_USER, left.sheet_id) for each in workspace.removals)
        if (
            self.rule_enforced_after is None
            and acted
            and owners_of(left.sheet) == [left.meant_owner]
        ):
            self.rule_enforced_after = minutes

    def _elapsed(self, now: float) -> float:
        return (now - self._began_at) * self._speed
