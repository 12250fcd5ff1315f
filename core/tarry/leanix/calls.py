"""The calls that a handler makes, in async and in blocking form."""

import itertools
import re
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, overload

from tarry.context import Awaited, BlockingContext, Context
from tarry.effects.journal import Function, Journal
from tarry.effects.transport import HttpError
from tarry.errors import Reject, Uncertain
from tarry.leanix.changes import Change, locked_write
from tarry.leanix.session import Data, GraphQLError, RevisionClash, Variables, session_for

# Takes the Fact Sheet as it is now, and gives a Change, several or None. It may be async.
Decide = Callable[[Data], Any]

_WRITES_AT_MOST = 3
_STRING_OR_COMMENT = re.compile(r'"""(?:\\"""|.)*?"""|"(?:\\.|[^"\\])*"|#[^\r\n]*', re.DOTALL)
_MUTATION = re.compile(r"(?<![$\w])mutation\b")


class Client:
    """For an `async def` handler."""

    def __init__(self, journal: Journal, source: str | None) -> None:
        self._journal = journal
        self._host = host = journal.host
        self._session = session_for(host.transport, host.settings, source or host.events[-1].source)

    async def query(self, document: str, variables: Variables | None = None) -> Data:
        """Read, afresh on each attempt and in a shadow run too. Returns the reply's `data`."""
        if _MUTATION.search(_STRING_OR_COMMENT.sub(" ", document)):
            raise Reject("query() only reads. Send a mutation with mutate() or update().")
        try:
            return await self._call(document, variables or {})
        except HttpError as error:
            error.of_a_read = True
            raise

    async def nodes(self, document: str, variables: Variables | None = None) -> AsyncIterator[Data]:
        """Every node of the query's one paged connection, a page at a time."""
        rest: Variables | None = variables or {}
        while rest is not None:
            page, rest = await self._page(document, rest)
            for node in page:
                yield node

    def mutate(
        self,
        name: str,
        document: str,
        variables: Variables | None = None,
        *,
        recover: Function | None = None,
    ) -> Awaited:
        """Send a mutation as a `ctx.once`. Returns the reply's `data`."""

        async def in_turn() -> Any:
            # First, since a timeout inside a `once` leaves its outcome unknown.
            await self._session.wait_for_turn(self._host)
            arguments = document, variables or {}
            return await self._journal.once(name, self._mutate, arguments, recover)

        return self._journal.expect(in_turn())

    def update(
        self, name: str, fact_sheet_id: str, fields: str, decide: Decide
    ) -> Coroutine[Any, Any, bool]:
        """Read the fields and write what `decide` makes of them, as a `ctx.step`.

        If someone saves in between, it reads and decides again. Returns whether it wrote.
        """
        return self._journal.expect(self._update(name, fact_sheet_id, fields, decide))

    async def _update(self, name: str, fact_sheet_id: str, fields: str, decide: Decide) -> bool:
        name, shadow = self._journal.claim(name), self._host.shadow

        async def read_and_write() -> bool:
            for count in itertools.count(1):
                if (write := await self._plan(fact_sheet_id, fields, decide)) is None:
                    break
                try:
                    if shadow is None:
                        await self._call(*write)
                    else:
                        shadow("step", name, write)
                    return True
                except RevisionClash:
                    if count == _WRITES_AT_MOST:
                        raise
            return False

        if shadow is not None:
            return await read_and_write()
        return bool(await self._journal.until_done(name, read_and_write))

    async def _call(self, document: str, variables: Variables) -> Data:
        await self._session.wait_for_turn(self._host)
        return await self._session.call(self._host, document, variables)

    async def _mutate(self, document: str, variables: Variables) -> Data:
        try:
            return await self._session.call(self._host, document, variables)
        except GraphQLError as error:
            # A request that was rolled back has no data.
            if any((error.data or {}).values()):
                raise Uncertain("LeanIX answered with both errors and a result.") from error
            raise

    async def _page(self, document: str, variables: Variables) -> tuple[list[Data], Data | None]:
        """A page's nodes, and the variables of the next page if there is one."""
        found = list(_connections(await self.query(document, variables)))
        try:
            [connection] = found
            info, nodes = connection["pageInfo"], [edge["node"] for edge in connection["edges"]]
            more, cursor = info["hasNextPage"], info["endCursor"]
        except (ValueError, KeyError):
            raise Reject(
                "nodes() needs exactly one connection with pageInfo { hasNextPage endCursor } and "
                "edges { node { ... } }. Select those, and check that what holds it exists."
            ) from None
        if more and cursor in (None, variables.get("after")):
            raise Reject("The pages do not advance. Give the connection `after: $after`.")
        return nodes, {**variables, "after": cursor} if more else None

    async def _plan(self, id: str, fields: str, decide: Decide) -> tuple[str, Data] | None:
        read = f"query($id: ID!) {{ factSheet(id: $id) {{ id rev {fields}\n}} }}"
        sheet = (await self.query(read, {"id": id})).get("factSheet")
        if sheet is None:
            raise Reject(f"There is no Fact Sheet {id!r}, or the technical user may not see it.")
        rev, decided = sheet["rev"], await self._journal.call(decide, sheet)
        changes = [decided] if isinstance(decided, Change) else list(decided or ())
        if not all(isinstance(change, Change) for change in changes):
            raise Reject("update()'s function must return changes, such as leanix.patch(...).")
        return locked_write(id, rev, changes) if changes else None


class BlockingClient:
    """For a plain `def` handler: `Client`'s calls, without `await`."""

    def __init__(self, client: Client, ctx: BlockingContext) -> None:
        self._client = client
        self._wait = ctx._wait

    def query(self, document: str, variables: Variables | None = None) -> Data:
        return self._wait(self._client.query(document, variables))

    def nodes(self, document: str, variables: Variables | None = None) -> Iterator[Data]:
        rest: Variables | None = variables or {}
        while rest is not None:
            page, rest = self._wait(self._client._page(document, rest))
            yield from page

    def mutate(
        self,
        name: str,
        document: str,
        variables: Variables | None = None,
        *,
        recover: Function | None = None,
    ) -> Any:
        return self._wait(self._client.mutate(name, document, variables, recover=recover))

    def update(self, name: str, fact_sheet_id: str, fields: str, decide: Decide) -> bool:
        return self._wait(self._client.update(name, fact_sheet_id, fields, decide))


@overload
def client(ctx: Context, source: str | None = None) -> Client: ...
@overload
def client(ctx: BlockingContext, source: str | None = None) -> BlockingClient: ...
def client(ctx: Context | BlockingContext, source: str | None = None) -> Client | BlockingClient:
    """The API of a source's workspace: by default, the one that sent the event."""
    if isinstance(ctx, Context):
        return Client(ctx._journal, source)

    # On the loop, or two threads could each make the source's session.
    async def connect() -> Client:
        return Client(ctx._journal, source)

    return BlockingClient(ctx._wait(connect()), ctx)


def _connections(data: Any) -> Iterator[Data]:
    if isinstance(data, dict):
        if "pageInfo" in data:
            yield data
        else:
            for value in data.values():
                yield from _connections(value)
