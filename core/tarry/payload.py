"""Parses a body, for ingest and for `Event.data`."""

import json
import re
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any, NoReturn, TypedDict
from urllib.parse import parse_qs

import msgspec

MAX_DEPTH = 200
MAX_FORM_FIELDS = 10_000
FORM = "application/x-www-form-urlencoded"

Parser = Callable[[bytes, str], Any]

_JSON_TYPE = re.compile(r"[^;]*(/|/x-|\+)json\s*(;|,|$)", re.IGNORECASE)
_OPENS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_OPEN, _CLOSE = b"\x01", b"\xff"  # as signed bytes, +1 and -1
_STEPS = bytes.maketrans(b"[{]}", 2 * _OPEN + 2 * _CLOSE)


class PayloadError(ValueError):
    """The body is not what its content type or its sender's format requires."""


def parse_body(body: bytes, content_type: str) -> Any:
    """JSON as Python values, a form as a dict, and any other kind of body as its bytes."""
    if is_json(body, content_type):
        return parse_json(body)
    if not is_form(content_type):
        try:  # Some senders label JSON as text.
            return parse_json(body) if _OPENS_JSON.match(body) else body
        except PayloadError:
            return body
    form = parse_form(body)
    # GitHub and Slack wrap JSON in a form of one field.
    if form.keys() == {"payload"} and _OPENS_JSON.match(wrapped := form["payload"][0].encode()):
        return parse_json(wrapped)
    return {name: values[0] if len(values) == 1 else values for name, values in form.items()}


def is_json(body: bytes, content_type: str) -> bool:
    if not (body and content_type):
        return bool(body)
    # `curl -d` labels JSON as a form.
    return bool(_JSON_TYPE.match(content_type)) or (
        is_form(content_type) and bool(_OPENS_JSON.match(body))
    )


def is_form(content_type: str) -> bool:
    return content_type.lower().startswith(FORM)


def parse_form(body: bytes) -> dict[str, list[str]]:
    try:
        return parse_qs(
            body.decode(), keep_blank_values=True, errors="strict", max_num_fields=MAX_FORM_FIELDS
        )
    except ValueError:
        raise PayloadError(
            f"The form is not UTF-8 text with at most {MAX_FORM_FIELDS} fields."
        ) from None


def parse_json(body: bytes) -> Any:
    _refuse_deep_nesting(body)
    try:
        return msgspec.json.decode(body)
    except ValueError:
        pass
    # Valid JSON that msgspec refuses: a byte order mark, half a surrogate pair, a huge number.
    try:
        return json.loads(body.decode("utf-8-sig"), parse_constant=_refuse, parse_int=_integer)
    except UnicodeDecodeError as error:
        raise PayloadError(f"The body is not UTF-8 text (byte {error.start}).") from None
    except (ValueError, RecursionError) as error:
        raise PayloadError(f"The body is not valid JSON: {error}.") from None


def partial_parser(paths: Iterable[tuple[str, ...]]) -> Parser:
    """Like `parse_body`, but free to leave out what is not on these paths of keys.

    It refuses exactly the bodies that `parse_body` refuses.
    """
    decode = msgspec.json.Decoder(_shape(list(paths))).decode

    def parse(body: bytes, content_type: str) -> Any:
        if content_type == "application/json" or is_json(body, content_type):
            _refuse_deep_nesting(body)
            try:
                if not body.isascii():
                    body.decode()  # msgspec does not check the text that it skips
                return decode(body)
            except (ValueError, RecursionError):
                pass
        return parse_body(body, content_type)

    return parse


def _shape(paths: list[tuple[str, ...]]) -> Any:
    if () in paths:
        return Any
    fields = {key: _shape([p[1:] for p in paths if p[0] == key]) for key, *_ in paths}
    return TypedDict("Shape", fields, total=False) | None  # type: ignore[operator]


def _refuse_deep_nesting(body: bytes) -> None:
    # The parsers' own limit depends on the caller's stack, so ingest and a handler could disagree.
    if len(body) <= 2 * MAX_DEPTH:
        return
    steps = body.translate(_STEPS, _NOT_STRUCTURE)
    if steps.count(_OPEN) <= MAX_DEPTH:
        return
    if b"\\" in body:
        steps = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _NOT_STRUCTURE)
    # Brackets inside strings do not count. Most bodies have none, and so only pairs of quotes.
    if 2 * steps.count(b'""') == steps.count(b'"'):
        steps = steps.translate(None, b'"')
    else:
        steps = re.sub(rb'"[^"]*"?', b"", steps.replace(b'""', b""))
    if steps.count(_OPEN) - steps.count(_OPEN + _CLOSE) < MAX_DEPTH:
        return  # nearly all are innermost, as in a long list of flat objects
    if max(accumulate(memoryview(steps).cast("b")), default=0) > MAX_DEPTH:
        raise PayloadError(f"The body is nested more than {MAX_DEPTH} levels deep.")


def _integer(digits: str) -> int | float:
    # Python refuses longer ones, because converting them takes quadratic time.
    return int(digits) if len(digits) <= 4300 else float(digits)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")
