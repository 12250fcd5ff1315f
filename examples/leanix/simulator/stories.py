"""A person at work on a Fact Sheet. A story yields the minutes for which it pauses."""

from collections.abc import Callable, Iterator
from typing import Any

from .api import TECHNICAL_USER
from .workspace import Json, Workspace

EDITOR, OLD_OWNER, NEW_OWNER = "editor", "old-owner", "new-owner"

_SAVE = """mutation($id: ID!, $rev: Long, $path: String!, $value: String) {
  updateFactSheet(id: $id, rev: $rev, patches: [{op: replace, path: $path, value: $value}]) {
    factSheet { rev } } }"""
_ADD_OWNER = """mutation($id: ID!, $rev: Long, $user: ID) {
  createSubscription(factSheetId: $id, factSheetRev: $rev, user: {id: $user}, type: RESPONSIBLE,
    roleIds: ["owner"]) { id } }"""
_REMOVE = (
    "mutation($id: ID!, $rev: Long) { deleteSubscription(id: $id, factSheetRev: $rev) { id } }"
)


class Person:
    """Saves against the revision on the page. After a conflict, reloads and saves again."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace = workspace
        self.sheet_id = workspace.add(name, owner=OLD_OWNER, technicalSuitability="adequate")
        self.meant_owner = OLD_OWNER
        self.conflicts = 0
        self._page: Json = {}

    @property
    def sheet(self) -> Json:
        return self.workspace.sheets[self.sheet_id]

    @property
    def wrongly_removed(self) -> int:
        """How often an automation removed the owner whom the person meant to keep."""
        wrong = (TECHNICAL_USER, self.sheet_id, self.meant_owner)
        return sum(removal[:3] == wrong for removal in self.workspace.removals)

    def open(self) -> None:
        self._page = self.workspace.view(EDITOR, self.sheet_id)

    def save(self, field: str, value: str) -> None:
        self._submit(_SAVE, id=self.sheet_id, path=f"/{field}", value=value)

    def add_owner(self, user: str) -> None:
        self._submit(_ADD_OWNER, id=self.sheet_id, user=user)

    def remove(self, user: str) -> None:
        [id] = [each["id"] for each in self._page["people"] if each["user"]["id"] == user]
        self._submit(_REMOVE, id=id)

    def _submit(self, mutation: str, **variables: Any) -> None:
        while True:
            given = variables | {"rev": self._page["rev"]}
            errors = self.workspace.execute(EDITOR, mutation, given).get("errors")
            if not errors:
                self._page["rev"] += 1
                return
            if errors[0].get("extensions") != {"errorType": "REVISION_CLASH"}:
                raise RuntimeError(f"The simulator refused a save: {errors}")
            self.conflicts += 1
            self.open()


Story = Callable[[Person], Iterator[float]]


def two_saves(person: Person) -> Iterator[float]:
    person.save("functionalSuitability", "appropriate")
    yield 2
    person.save("technicalSuitability", "unreasonable")


def long_spell(person: Person) -> Iterator[float]:
    """Nine saves over sixteen minutes, with two changes of mind."""
    for rating in ("insufficient", "appropriate", "unreasonable", "perfect"):
        person.save("functionalSuitability", rating)
        yield 2
        person.save("description", f"Why it is {rating}.")
        yield 2
    person.save("technicalSuitability", "fullyAppropriate")


def hand_over(person: Person) -> Iterator[float]:
    person.meant_owner = NEW_OWNER
    person.add_owner(NEW_OWNER)
    yield 2
    person.remove(OLD_OWNER)


def second_owner_left(person: Person) -> Iterator[float]:
    """A real breach of the rule, on a page that is looked at again and again."""
    person.add_owner(NEW_OWNER)
    for _ in range(5):
        yield 3
        person.open()


STORIES: dict[str, Story] = {
    "Two saves in a row": two_saves,
    "A long editing spell": long_spell,
    "Add new owner, remove old": hand_over,
}
