"""`ctx.http`: requests that a retry does not repeat."""

import itertools
import re
import uuid
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Generic, TypedDict, TypeVar, Unpack, cast
from urllib.parse import urlencode, urlsplit

import msgspec

from tarry.effects.host import Step
from tarry.effects.journal import Function, Journal, digest_of, scope
from tarry.effects.transport import READ_METHODS, HttpError, Request, Response
from tarry.errors import Reject, Uncertain
from tarry.units import Duration, seconds

Reply = TypeVar("Reply")
Pending = Coroutine[Any, Any, Response]
Fields = Mapping[str, Any] | Sequence[tuple[str, Any]]

_NOT_IDEMPOTENT = frozenset({"POST", "PATCH"})
# It needs a letter past f, or it could be a hexadecimal ID.
_WORD = re.compile(r"(?=.*[g-z])[a-z_.-]+")
# Headers that may differ between two attempts at the same call.
_CHANGING = re.compile(
    "auth|token|key|secret|signature|cookie|date|time|nonce|trace|baggage|request-id|correlation"
)


class Options(TypedDict, total=False):
    params: Fields
    headers: Mapping[str, str]
    json: Any
    data: Fields | str | bytes
    timeout: Duration
    idempotent: bool
    remember: bool
    name: str
    recover: Function


class Http(Generic[Reply]):
    """The verbs, each returning what `deliver` makes of the pending call."""

    def __init__(self, journal: Journal, deliver: Callable[[Pending], Reply]) -> None:
        self._journal = journal
        self._deliver = deliver

    def request(self, method: str, url: str, **options: Unpack[Options]) -> Reply:
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"ctx.http has no option {min(unknown)!r}. It has: {known}.")
        options = cast(Options, {key: value for key, value in options.items() if value is not None})
        request = _build(method.upper(), url, options)
        return self._deliver(_perform(self._journal, request, options))

    def get(self, url: str, **options: Unpack[Options]) -> Reply:
        return self.request("GET", url, **options)

    def post(self, url: str, **options: Unpack[Options]) -> Reply:
        return self.request("POST", url, **options)

    def put(self, url: str, **options: Unpack[Options]) -> Reply:
        return self.request("PUT", url, **options)

    def patch(self, url: str, **options: Unpack[Options]) -> Reply:
        return self.request("PATCH", url, **options)

    def delete(self, url: str, **options: Unpack[Options]) -> Reply:
        return self.request("DELETE", url, **options)


def _build(method: str, url: str, options: Options) -> Request:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("ctx.http needs a URL that starts with http:// or https:// and a host.")
    if params := options.get("params"):
        query = "&".join(filter(None, [parts.query, _form(params)]))
        url = parts._replace(query=query).geturl()
    headers = {name.lower(): value for name, value in options.get("headers", {}).items()}
    if broken := [name for name, value in headers.items() if not f"{name}{value}".isprintable()]:
        raise Reject(f"The header {broken[0]!r} holds a control character. Encode its value.")
    data = options.get("data", b"")
    if "json" in options:
        if data:
            raise TypeError("A request has one body. Pass json= or data=, not both.")
        headers.setdefault("content-type", "application/json")
        data = msgspec.json.encode(options["json"])
    elif not isinstance(data, str | bytes | bytearray):
        headers.setdefault("content-type", "application/x-www-form-urlencoded")
        data = _form(data)
    body = data.encode() if isinstance(data, str) else data
    return Request(method, url, headers, body, seconds(options.get("timeout", "30s")))


def _form(fields: Fields) -> str:
    pairs = fields.items() if isinstance(fields, Mapping) else fields
    spelled = [(k, str(v).lower() if isinstance(v, bool) else v) for k, v in pairs if v is not None]
    return urlencode(spelled, doseq=True)


async def _perform(journal: Journal, request: Request, options: Options) -> Response:
    host = journal.host
    if request.method in READ_METHODS or not options.get("remember", True):
        if host.shadow is not None and request.method not in READ_METHODS:
            # It may be a write. The shadow run answers None for one that may be sent.
            stand_in: Response | None = host.shadow("unremembered", request.label, (request,))
            if stand_in is not None:
                return stand_in
        await host.confirm()
        try:
            return await _send(journal, request)
        except HttpError as error:
            error.of_a_read = True
            raise

    digest, steps = request_digest(request), await host.steps()
    content = f"{scope.get()} {options.get('name')} {request.method} {digest}"
    # After a failure, an equal write is the handler's own retry: the same record, the same key.
    if not (journal.failing and (name := journal.written.get(content))):
        name = options.get("name") or _name_for(request, options, digest, steps, journal.claimed)
        name = journal.claim(name)
    journal.written.pop(content, None)  # while it is on its way, an equal one is another call
    try:
        response = await _write(journal, name, request, options, digest)
    except BaseException:
        journal.failing.add(name)
        raise
    finally:
        journal.written[content] = name
    journal.failing.discard(name)
    return response


async def _write(
    journal: Journal, name: str, request: Request, options: Options, digest: str
) -> Response:
    host = journal.host
    key = str(uuid.uuid5(uuid.UUID(host.idempotency_key), name))
    headers = {"idempotency-key": key, **request.headers}
    keyed = Request(request.method, request.url, headers, request.body, request.timeout)
    if host.shadow is not None:
        recorded: Response = host.shadow("http", name, (keyed,))
        return recorded

    async def send() -> Response:
        response = await _send(journal, keyed)
        response.headers.pop("set-cookie", None)  # a credential, and this goes to the store
        return response

    async def look_up() -> Response | None:
        found = await journal.call(options["recover"])
        if found is None or isinstance(found, Response):
            return found
        return Response(200, {"content-type": "application/json"}, msgspec.json.encode(found))

    if _is_idempotent(request, options):
        result = await journal.until_done(name, send, digest)
    else:
        recover = look_up if "recover" in options else None
        result = await journal.at_most_once(name, send, recover, digest)
    return msgspec.convert(result, Response)


async def _send(journal: Journal, request: Request) -> Response:
    response = await journal.host.transport(request)
    if response.status >= 400:
        raise HttpError(f"{request.label} answered {response.status}", response)
    if response.status >= 300 and response.status not in (303, 304):
        problem = f"{request.label} answered {response.status}: call the URL it redirects to"
        raise HttpError(problem, response)
    return response


def _is_idempotent(request: Request, options: Options) -> bool:
    return options.get("idempotent", request.method not in _NOT_IDEMPOTENT)


def _name_for(
    request: Request, options: Options, digest: str, steps: Mapping[str, Step], claimed: set[str]
) -> str:
    """Match a call to its record from an earlier attempt: by content, or else by order."""
    outer, idempotent = scope.get(), _is_idempotent(request, options)
    path = urlsplit(request.url).path
    if request.method in _NOT_IDEMPOTENT:
        # A part that is not a plain word may be an ID that each attempt makes anew.
        path = "/".join(part if _WORD.fullmatch(part) else "*" for part in path.split("/"))
    stem = f"{outer}{request.label} {digest_of(path.encode())[:8]} #"
    earlier = sorted(name for name in steps.keys() - claimed if _is_numbered(name, stem))
    for name in earlier:
        if steps[name].request_digest == digest:
            return name.removeprefix(outer)
    in_doubt = [name for name in earlier if steps[name].state in ("started", "cleared")]
    if "recover" in options and not idempotent and len(in_doubt) == len(earlier) == 1:
        return in_doubt[0].removeprefix(outer)  # its recover says whether it is still needed
    sent = {name for name in earlier if steps[name].state in ("started", "done")}
    # A changed PUT or DELETE is safe to send, so it passes over the records of earlier ones.
    taken = claimed if request.method in _NOT_IDEMPOTENT else claimed | sent
    name = next(name for n in itertools.count(1) if (name := f"{stem}{n}") not in taken)
    if name in sent or (sent and not idempotent):
        # Skipping it could lose a new request, and sending it could repeat an old one.
        raise Uncertain(
            f"{request.label} differs from the one that an earlier attempt sent, so it may or may "
            "not be the same call. Pass name= to say which call it is, or compute changing "
            "values, such as the time, in a ctx.step."
        )
    return name.removeprefix(outer)


def _is_numbered(name: str, stem: str) -> bool:
    return name.startswith(stem) and name.removeprefix(stem).isdigit()


def request_digest(request: Request) -> str:
    """What tells one call from another. A header can, as when it names the tenant."""
    headers = sorted(pair for pair in request.headers.items() if not _CHANGING.search(pair[0]))
    return digest_of(msgspec.json.encode([request.url, headers]) + request.body)
