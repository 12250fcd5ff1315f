"""tarry.toml, overridden by the environment."""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from dotenv import load_dotenv
from pydantic import (
    AfterValidator,
    BaseModel,
    ByteSize,
    Field,
    PositiveInt,
    PrivateAttr,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from tarry.config_types import Seconds, Section
from tarry.errors import ConfigError
from tarry.senders.settings import SourceSettings, web_address

DEV_DIRECTORY = ".tarry"
DEV_SETTINGS = "dev.toml"

_MIB = 1024 * 1024
Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")]
Port = Annotated[int, Field(ge=1, le=65535)]


class KafkaSettings(Section):
    bootstrap: str | None = None
    namespace: Name = "tarry"
    partitions: PositiveInt = 4
    replication_factor: PositiveInt | None = None
    oauth_cb: str | None = None
    # Every other key of the section, under its librdkafka name.
    librdkafka: dict[str, str] = Field(default_factory=dict, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _gather_client_settings(cls, section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        own = {key: value for key, value in section.items() if key in cls.model_fields}
        rest = {key: value for key, value in section.items() if key not in own}
        return {"librdkafka": dict(_dotted(rest))} | own


class StoreSettings(Section):
    url: SecretStr | None = None


class IngestSettings(Section):
    host: str = "127.0.0.1"
    port: Port = 8000
    processes: PositiveInt = 1
    in_flight: Annotated[ByteSize, Field(gt=0)] = ByteSize(256 * _MIB)
    ready_urls: tuple[Annotated[str, AfterValidator(web_address)], ...] = ()


class WorkerSettings(Section):
    drain: Seconds = 20.0
    patience: Seconds = 24 * 3600.0
    code_version: str | None = None


class ConsoleSettings(Section):
    host: str = "127.0.0.1"
    port: Port = 8001
    token_env: str | None = Field(default=None, repr=False)
    token_file: str | None = None
    # Names by which browsers reach it, besides localhost and IP addresses.
    allowed_hosts: tuple[str, ...] = ()


def _collector_address(url: str) -> str:
    # The exporter logs its address when it fails.
    if "?" in url or "@" in url:
        raise ValueError("leave out the query and any password. Use OTEL_EXPORTER_OTLP_HEADERS.")
    return web_address(url)


class MonitorSettings(Section):
    host: str = "127.0.0.1"
    port: Port | None = None
    stuck_after: Annotated[Seconds, Field(ge=2)] = 60.0
    traces_url: Annotated[str, AfterValidator(_collector_address)] | None = None


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "text", "json"] = "auto"


def _not_zero(retention: float) -> float:
    if not retention:
        raise ValueError("zero would erase each event at once. Leave it out to keep everything.")
    return retention


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TARRY_", env_nested_delimiter="__", extra="forbid", hide_input_in_errors=True
    )

    automations: list[str] = []
    verdicts: list[str] = []
    max_body: Annotated[ByteSize, Field(gt=0, le=256 * _MIB)] = ByteSize(25 * _MIB)
    retention: Annotated[Seconds, AfterValidator(_not_zero)] | None = None
    sources: dict[Name, SourceSettings] = {}
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    store: StoreSettings = StoreSettings()
    ingest: IngestSettings = IngestSettings()
    worker: WorkerSettings = WorkerSettings()
    console: ConsoleSettings = ConsoleSettings()
    monitor: MonitorSettings = MonitorSettings()
    log: LogSettings = LogSettings()

    _path: Path = PrivateAttr(default_factory=lambda: Path("tarry.toml").absolute())

    @property
    def path(self) -> Path:
        return self._path

    @property
    def directory(self) -> Path:
        """Where modules, secret files and `.tarry/` are looked for."""
        return self._path.parent

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        assert isinstance(init_settings, InitSettingsSource)
        supplied = init_settings.init_kwargs.pop("supplied_by_dev", {})
        return env_settings, init_settings, InitSettingsSource(settings_cls, supplied)


def load_settings(path: Path | None = None) -> Settings:
    """Read the environment, then `.env`, tarry.toml and what `tarry dev` supplies.

    The first of these to give a key wins. `.env` is loaded into the process's environment, so
    that handlers find their own secrets there too.
    """
    path = (path or Path(os.environ.get("TARRY_CONFIG", "tarry.toml"))).absolute()
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. Run `tarry init`, or pass --config.")
    try:
        load_dotenv(path.parent / ".env", interpolate=False, encoding="utf-8-sig")
    except PermissionError as error:
        raise ConfigError(f"Cannot read {error.filename}. Let this user read it.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path.parent / '.env'} is not UTF-8 text. Save it as UTF-8.") from None
    _refuse_unknown_sections(os.environ)
    dev = path.parent / DEV_DIRECTORY / DEV_SETTINGS
    values = _read_toml(path)
    # In a container that mounts the project, this directory is another user's.
    values["supplied_by_dev"] = _read_toml(dev) if os.path.isfile(dev) else {}
    try:
        settings = Settings(**values)
    except ValidationError as error:
        problems = "\n".join(f"  {_explain(detail)}" for detail in error.errors())
        raise ConfigError(f"Fix {path} or its TARRY_* overrides:\n{problems}") from None
    except SettingsError as error:
        raise ConfigError(f'{error}. Write a list as JSON, such as ["a", "b"].') from None
    settings._path = path
    return settings


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. Fix that line.") from None


def _refuse_unknown_sections(environment: Mapping[str, str]) -> None:
    # pydantic-settings passes over these, and the default would silently apply.
    for name in environment:
        section, nested, _ = name.removeprefix("TARRY_").lower().partition("__")
        if name.startswith("TARRY_") and nested and section not in Settings.model_fields:
            raise ConfigError(f"{name}: unknown section. {_suggest(section, Settings)}")
    # Only these: Kubernetes itself sets such names as TARRY_INGEST_PORT, for each Service.
    for name in ("TARRY_KAFKA__BOOTSTRAP", "TARRY_KAFKA__NAMESPACE", "TARRY_STORE__URL"):
        if (slip := name.replace("__", "_")) in environment and name not in environment:
            raise ConfigError(f"{slip} would be ignored. Write {name}, with two underscores.")


def _dotted(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """`sasl.username`, `"sasl.username"` and `sasl_username` are one setting."""
    for key, value in section.items():
        name = prefix + key.replace("_", ".")
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{name}.")
        else:
            yield name, str(value).lower() if isinstance(value, bool) else str(value)


def _explain(detail: ErrorDetails) -> str:
    location = [str(part) for part in detail["loc"] if part != "[key]"]
    match detail["type"]:
        case "extra_forbidden":
            problem = f"unknown key. {_suggest(location[-1], _section_at(location[:-1]))}"
        case "missing":
            problem = "missing. Add it."
        case "string_pattern_mismatch":
            problem = "use up to 64 lower-case letters, digits, '-' and '_'."
        case _:
            problem = detail["msg"].removeprefix("Value error, ")
    return f"{'.'.join(location)}: {problem}"


def _section_at(location: list[str]) -> Any:
    section: Any = Settings
    for part in location:
        if field := section.model_fields.get(part):
            kinds = (field.annotation, *get_args(field.annotation))
            section = next((kind for kind in kinds if hasattr(kind, "model_fields")), section)
    return section


def _suggest(key: str, section: type[BaseModel]) -> str:
    if close := difflib.get_close_matches(key.lower(), section.model_fields, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Remove it, or use one of: {', '.join(section.model_fields)}."
