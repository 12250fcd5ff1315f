"""The [sources.NAME] section of tarry.toml."""

import difflib
import json
import re
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_settings import NoDecode

from tarry.config_types import Seconds, Section
from tarry.errors import ConfigError
from tarry.senders import keys, quirks
from tarry.senders.fields import HEADER_NAME, Expression, fields_of
from tarry.senders.messages import Reply
from tarry.senders.presets import PRESETS
from tarry.senders.schemes import PLACEHOLDER, Scheme, Signature
from tarry.senders.sender import Sender
from tarry.units import interval_of, spoken

if TYPE_CHECKING:
    from tarry.config import Settings

_KEY_LOADERS = {"text": keys.text_key, "hex": keys.hex_key, "base64": keys.base64_key}
_SCHEME_KEYS = (
    "header",
    "prefix",
    "parameter",
    "separator",
    "signed",
    "algorithm",
    "encoding",
    "secret_encoding",
    "timestamp_header",
    "timestamp_prefix",
    "tolerance",
)
_SENDER_KEYS = ("id", "type", "entity", "created_at", "window", "retries")
_API_KEYS = ("api_url", "api_token_env", "api_token_file", "api_rate", "api_user_id")


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if not isinstance(value, str):
        raise ValueError("write a string in quotes, or a list of them.")
    # The environment gives a list as JSON.
    return json.loads(value) if re.fullmatch(r'\[\s*(".*"\s*)?\]', value) else [value]


def _preset_name(name: str) -> str:
    if name in PRESETS:
        return name
    close = difflib.get_close_matches(name, PRESETS, n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(PRESETS)}."
    raise ValueError(f"{name!r} is not a provider. {remedy}")


def _compiles(expression: Expression) -> Expression:
    if not fields_of(expression):
        raise ValueError("the list is empty. Name a field, or remove the key.")
    return expression


def _header_name(name: str) -> str:
    if not re.fullmatch(rf"{HEADER_NAME}\*?", name):
        raise ValueError("this is not the name of a header. Use letters, digits and '-'.")
    return name


def _variable_name(name: str) -> str:
    # The value is not shown: the usual mistake is to paste the secret here.
    if not re.fullmatch(r"[A-Za-z_]\w*", name) or name.startswith(("whsec_", "pdl_", "LXT_")):
        raise ValueError("give the name of an environment variable, not the secret itself.")
    return name


def web_address(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError('write the whole address, starting with "http://" or "https://".')
    return parts.geturl()


def _without_query(url: str) -> str:
    # The query is signed too, but each request brings its own.
    return urlsplit(web_address(url))._replace(query="", fragment="").geturl()


def _api_origin(url: str) -> str:
    """People copy the address from their browser, with the workspace's name behind it."""
    parts = urlsplit(web_address(url))
    if parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError('the API token would travel unencrypted. Use "https://".')
    if "@" in parts.netloc:
        raise ValueError("remove the user and password. The token goes in api_token_env.")
    return f"{parts.scheme}://{parts.netloc}"


def _rate(text: str) -> str:
    interval_of(text)
    return text


_Folded = BeforeValidator(_folded)
_Listed = BeforeValidator(_listed)
_Header = Annotated[str, _Folded, AfterValidator(_header_name)]
_Variable = Annotated[str, AfterValidator(_variable_name)]
_OneField = Annotated[str, AfterValidator(_compiles)]
_Fields = Annotated[tuple[str, ...], NoDecode, _Listed, AfterValidator(_compiles)]


class SourceSettings(Section):
    provider: Annotated[str, _Folded, AfterValidator(_preset_name)]
    secret_env: Annotated[tuple[_Variable, ...], NoDecode, _Listed] = ()
    secret_file: Annotated[tuple[str, ...], NoDecode, _Listed] = ()
    verify_token_env: _Variable | None = None

    id: _Fields | None = None
    type: _Fields | None = None
    entity: _Fields | None = None
    created_at: _OneField | None = None
    batch: _OneField | None = None
    keep_headers: Annotated[tuple[_Header, ...], NoDecode, _Listed] = ()

    window: Annotated[Seconds, Field(ge=0.25, le=600)] | None = None
    retries: Seconds | None = None
    defer: Seconds | None = None
    status: Annotated[int, Field(ge=200, le=299)] | None = None
    public_url: Annotated[str, AfterValidator(_without_query)] | None = None

    header: _Header | None = None
    prefix: str | None = None
    parameter: str | None = None
    separator: Annotated[str, Field(min_length=1)] | None = None
    signed: str | None = None
    algorithm: Annotated[Literal["sha1", "sha256", "sha384", "sha512"], _Folded] | None = None
    encoding: Annotated[Literal["hex", "base64"], _Folded] | None = None
    secret_encoding: Annotated[Literal["text", "hex", "base64"], _Folded] | None = None
    timestamp_header: _Header | None = None
    timestamp_prefix: Annotated[str, Field(min_length=1)] | None = None
    tolerance: Seconds | None = None

    api_url: Annotated[str, AfterValidator(_api_origin)] | None = None
    api_token_env: _Variable | None = None
    api_token_file: str | None = None
    api_rate: Annotated[str, AfterValidator(_rate)] | None = None
    api_user_id: Annotated[str, _Folded, Field(min_length=1)] | None = None

    @property
    def sender(self) -> Sender:
        """The preset, with this section's keys laid over it."""
        preset = PRESETS[self.provider]
        changes = self._given(_SENDER_KEYS)
        if self.id is not None:
            changes["spare_id"] = preset.id
        if self.batch is not None:
            changes |= {"split": quirks.split_at(self.batch), "bare_items": True}
        if self.status is not None:
            changes["accepted"] = Reply(status=self.status)
        kept = preset.keep_headers + self.keep_headers
        return replace(preset, scheme=self._scheme(preset.scheme), keep_headers=kept, **changes)

    def _given(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def _scheme(self, scheme: Any) -> Scheme:
        changes = self._given(_SCHEME_KEYS)
        if isinstance(scheme, Signature):
            if "prefix" in changes:
                changes["prefixes"] = (changes.pop("prefix"),)
            if form := changes.pop("secret_encoding", None):
                changes |= {"key": _KEY_LOADERS[form], "secret_form": form}
        elif self.provider == "token" and self.header not in (None, "authorization"):
            changes.setdefault("prefix", "")
        if foreign := changes.keys() - {field.name for field in fields(scheme)}:
            raise ValueError(f"{min(foreign)} has no meaning for {self.provider!r}. Remove it.")
        changed: Scheme = replace(scheme, **changes)
        return changed

    @model_validator(mode="after")
    def _check(self) -> Self:
        sender = self.sender
        if not (self.secret_env or self.secret_file):
            raise ValueError("every source needs a secret. Add secret_env or secret_file.")
        if isinstance(sender.scheme, Signature):
            _check_template(sender.scheme)
            timed = "{timestamp}" in sender.scheme.signed or self.provider == "linear"
            if self.tolerance is not None and not timed:
                raise ValueError("this sender signs no timestamp. Remove tolerance.")
        if sender.scheme.signs_url and self.public_url is None:
            raise ValueError(
                "this sender signs the address that it calls. Set public_url to that address."
            )
        if self.batch is not None and PRESETS[self.provider].split is not None:
            raise ValueError(f"{self.provider!r} splits its batches already. Remove batch.")
        if self.defer:
            _check_deferral(sender, self.defer)
        self._check_api()
        labels = (self.id, self.type, self.entity, self.created_at)
        read = {name for label in labels for field in fields_of(label) for name in field.headers}
        if leaked := sender.credential_headers.intersection((*self.keep_headers, *read)):
            raise ValueError(f"{min(leaked)} holds a credential, which is never kept. Remove it.")
        return self

    def _check_api(self) -> None:
        given = self._given(_API_KEYS).keys()
        if given and self.provider != "leanix":
            raise ValueError(f"{min(given)} has no meaning for {self.provider!r}. Remove it.")
        tokens = given & {"api_token_env", "api_token_file"}
        if given - {"api_user_id"} and (self.api_url is None or len(tokens) != 1):
            raise ValueError("the API needs api_url, and either api_token_env or api_token_file.")


def _check_template(scheme: Signature) -> None:
    if "{body}" not in scheme.signed:
        raise ValueError("signed lacks {body}, so anyone could change the body. Add it.")
    if set(PLACEHOLDER.sub("", scheme.signed)) & set("{}"):
        raise ValueError(
            "signed has an unknown placeholder. Use {body}, {timestamp}, {method}, {url}, {path} "
            "or {header:Name}."
        )
    if ("{timestamp}" in scheme.signed) != bool(scheme.timestamp_header or scheme.timestamp_prefix):
        raise ValueError(
            "a timestamp must be both signed and sent. Put {timestamp} in signed, and set "
            "timestamp_header or timestamp_prefix."
        )
    if scheme.timestamp_prefix and not scheme.separator:
        raise ValueError('timestamp_prefix needs a separator, such as ",". Add it.')


def _check_deferral(sender: Sender, period: float) -> None:
    if sender.retries < period:
        habit = f"gives up after {spoken(sender.retries)}"
        raise ValueError(
            f"defer would lose events: this sender "
            f"{habit if sender.retries else 'is not known to retry'}. Use grace on the "
            "automation, or set retries to how long the sender does retry."
        )
    if sender.created_at is None:
        raise ValueError("defer needs the event's age. Set created_at, or use grace instead.")
    [time] = fields_of(sender.created_at)
    restamped = getattr(sender.scheme, "timestamp_header", None) in time.headers
    if restamped or any((key,) in time.paths for key in sender.volatile):
        raise ValueError(
            "defer would never end: created_at is the time of each delivery, not of the event. "
            "Name a time that stays the same, or use grace instead."
        )


def source_named(settings: "Settings", name: str) -> SourceSettings:
    if name not in settings.sources:
        known = ", ".join(settings.sources) or "none"
        raise ConfigError(
            f"There is no source {name!r} in {settings.path} (it has: {known}). Add "
            f"[sources.{name}], or use one of those."
        )
    return settings.sources[name]


def reply_window(settings: "Settings", source: str) -> float:
    """The seconds for which the source's sender waits for a reply."""
    return source_named(settings, source).sender.window
