"""Expressions that pick an event's ID, type, entity or time out of a request."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

Getter = Callable[[Mapping[str, str], Any], Any]

HEADER_NAME = r"[A-Za-z0-9_-]{1,100}"
_HEADER = re.compile(rf"header:\s*({HEADER_NAME})", re.IGNORECASE)
_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_WHOLE_BODY = ()


class Field:
    """JMESPath into the body, or `header:Name`.

    Headers, plain paths and alternatives of them (`a.b || header:C`) skip the interpreter.
    """

    def __init__(self, expression: str) -> None:
        self.headers: list[str] = []
        # The keys that it reads. An empty path is the whole body.
        self.paths: list[tuple[str, ...]] = []
        choices = [choice.strip() for choice in expression.split("||")]
        self.get: Getter
        if all(_HEADER.fullmatch(choice) or _PATH.fullmatch(choice) for choice in choices):
            getters = [self._plain(choice) for choice in choices]
            self.get = getters[0] if len(getters) == 1 else _first_of(getters)
        else:
            self.paths.append(_WHOLE_BODY)
            self.get = _interpreted(expression)

    def _plain(self, choice: str) -> Getter:
        if header := _HEADER.fullmatch(choice):
            self.headers.append(name := header[1].lower())
            return lambda headers, _data: headers.get(name)
        self.paths.append(keys := tuple(choice.split(".")))

        def follow(_headers: Mapping[str, str], data: Any) -> Any:
            for key in keys:
                if type(data) is not dict:
                    return None
                data = data.get(key)
            return data

        return follow


# Several stand for their values joined. A preset can give a Field with a rule of its own.
Expression = str | Field | tuple[str | Field, ...]


def fields_of(expression: Expression | None) -> list[Field]:
    parts = (expression,) if isinstance(expression, str | Field) else expression or ()
    return [Field(part) if isinstance(part, str) else part for part in parts]


def text_of(value: Any) -> str:
    """A value as an identifier. Empty if it, or any part of it, is missing."""
    if isinstance(value, str):
        return value
    if type(value) is int or (type(value) is float and value.is_integer()):
        return str(int(value))
    if isinstance(value, list):
        # Escaped, so that ["a:b", "c"] and ["a", "b:c"] stay apart.
        parts = [text_of(part).replace("%", "%25").replace(":", "%3A") for part in value]
        return ":".join(parts) if all(parts) else ""
    if isinstance(value, dict):
        return json.dumps(value, sort_keys=True) if value and None not in value.values() else ""
    return json.dumps(value) if isinstance(value, bool | float) else ""


def _first_of(getters: list[Getter]) -> Getter:
    def first(headers: Mapping[str, str], data: Any) -> Any:
        for get in getters:
            # In JMESPath, zero is true.
            if (value := get(headers, data)) or type(value) in (int, float):
                break
        return value

    return first


def _interpreted(expression: str) -> Getter:
    import jmespath
    from jmespath.exceptions import ArityError, JMESPathError, UnknownFunctionError

    try:
        search = jmespath.compile(expression).search
    except JMESPathError:
        raise ValueError(
            f'{expression!r} is not JMESPath. Write a path such as "data.order_id", with double '
            'quotes around a key that has other signs than "_", or "header:X-Name".'
        ) from None
    try:
        search({})
    except (ArityError, UnknownFunctionError) as error:
        raise ValueError(f"{expression!r}: {error}. Fix the call.") from None
    except JMESPathError:
        pass  # a function was given null, as an empty body should cause

    def interpret(_headers: Mapping[str, str], data: Any) -> Any:
        try:
            return search(data)
        except (ValueError, TypeError, OverflowError):  # a value of the wrong kind
            return None

    return interpret
