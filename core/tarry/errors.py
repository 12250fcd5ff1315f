"""Errors for operators, and the outcomes that a handler can raise."""

from tarry.units import Duration, seconds


class TarryError(Exception):
    """A problem that the operator can fix. The message names the cause and the remedy."""


class ConfigError(TarryError):
    """A setting, or an argument of `@automation`, is wrong."""


class Reject(Exception):
    """Send this event to the DLQ now: trying again would not help."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class RetryLater(Exception):
    """Run this event again after a while, without spending an attempt."""

    def __init__(self, after: Duration) -> None:
        self.after = seconds(after)
        super().__init__(f"asked to wait {self.after:g} s")


class Uncertain(Exception):
    """An effect may or may not have happened, so Tarry will not repeat it."""


class NotDone(Exception):
    """Raised by the function of `ctx.once` to say that its effect surely did not happen."""


class Unavailable(Exception):
    """The downstream service is down. Many in a row pause the automation."""
