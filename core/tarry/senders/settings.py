"""The [sources.NAME] section of tarry.toml."""

from tarry.config_types import Section


class SourceSettings(Section):
    provider: str
    secret_env: str | list[str] | None = None
    entity: str | None = None
