"""What a worker needs to know about a sender, beyond the events themselves."""

from tarry.config import Settings
from tarry.effects.transport import Transport
from tarry.event import Event


class SourceRules:
    """The rules for most senders: every event is activity, and none is our own doing."""

    # Globs of types that do not extend a quiet period, unless `quiet_on` names them.
    passive_types: tuple[str, ...] = ()
    # Whether `is_own_write` can ever be true. Asking it costs a decode of each event.
    reports_own_writes = False

    async def prepare(self, transport: Transport) -> None:
        """Learn what `is_own_write` needs. Retried until it succeeds, before any event is read."""

    def is_own_write(self, event: Event) -> bool:
        """Whether an automation's own write caused the event."""
        return False


def rules_for(settings: Settings, source: str) -> SourceRules:
    if settings.sources[source].provider != "leanix":
        return SourceRules()
    from tarry.leanix.rules import LeanIXRules

    return LeanIXRules(settings, source)
