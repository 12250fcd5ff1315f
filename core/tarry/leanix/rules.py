"""Which of LeanIX's events are nobody's edit."""

from tarry.config import Settings
from tarry.effects.transport import Transport
from tarry.errors import ConfigError
from tarry.event import Event
from tarry.leanix.session import session_for
from tarry.payload import partial_parser
from tarry.senders.fields import Field, text_of
from tarry.source_rules import SourceRules

_ACTOR = Field("payload.userId || userId")
_parse = partial_parser(_ACTOR.paths)


class LeanIXRules(SourceRules):
    passive_types = ("FactSheetViewedEvent", "FACT_SHEET_VIEWED")

    def __init__(self, settings: Settings, source: str) -> None:
        section = settings.sources[source]
        self._settings = settings
        self._source = source
        self._own_users = {section.api_user_id} if section.api_user_id else set()
        self.reports_own_writes = bool(section.api_url or section.api_user_id)

    async def prepare(self, transport: Transport) -> None:
        if self._own_users or not self.reports_own_writes:
            return
        tokens = session_for(transport, self._settings, self._source).tokens
        await tokens.get(transport)
        if not tokens.users:
            raise ConfigError(
                "LeanIX's access token does not name its user, so an automation's own writes "
                f"could trigger it for ever. Set sources.{self._source}.api_user_id."
            )
        self._own_users = tokens.users

    def is_own_write(self, event: Event) -> bool:
        data = _parse(event.body, event.headers.get("content-type", ""))
        return text_of(_ACTOR.get({}, data)) in self._own_users
