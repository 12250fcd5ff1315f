"""Builds librdkafka clients from the settings."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from tarry.config import Settings
from tarry.errors import ConfigError
from tarry.kafka.security import secured

Client = TypeVar("Client")

# Kept request headers, a traceback and framing travel beside the body.
RECORD_OVERHEAD = 256 * 1024

# For services that pass records on: what is in the log stays movable if max_body is lowered.
FORWARDING = {"message.max.bytes": 300 * 1024 * 1024}

_PRODUCER_RULES = {"enable.idempotence": True, "acks": "all"}
_CONSUMER_RULES = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "group.protocol": "classic",
    "partition.assignment.strategy": "cooperative-sticky",
}
_FIXED = {
    *_PRODUCER_RULES,
    *_CONSUMER_RULES,
    "delivery.report.only.error",
    "group.id",
    "request.required.acks",
    "transactional.id",
}

_FAILURES_APART = 2.0


class _FewerFailures(logging.Filter):
    """Behind a proxy that accepts and hangs up, each client fails dozens of times a second."""

    _next_at = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.getMessage().startswith("FAIL "):
            return True
        if passes := time.monotonic() >= self._next_at:
            self._next_at = time.monotonic() + _FAILURES_APART
        return passes


_logger = logging.getLogger("librdkafka")
_logger.addFilter(_FewerFailures())
# One section configures both kinds of client, and each would warn about the other's keys.
_logger.addFilter(lambda entry: "CONFWARN" not in entry.getMessage())


def record_limit(settings: Settings) -> int:
    """The largest record that Tarry writes."""
    return settings.max_body + RECORD_OVERHEAD


def new_producer(settings: Settings, tuning: Mapping[str, Any] | None = None) -> Producer:
    defaults = {"linger.ms": 1, "message.timeout.ms": 30_000, "logger": _logger}
    return _build(Producer, settings, defaults | dict(tuning or {}), _PRODUCER_RULES)


def new_consumer(
    settings: Settings,
    group: str,
    tuning: Mapping[str, Any] | None = None,
    *,
    from_start: bool = False,
) -> Consumer:
    """A missing or out-of-range offset is an error, unless `from_start` is set."""
    defaults = {
        "session.timeout.ms": 8000,
        "heartbeat.interval.ms": 1000,
        "queued.min.messages": 10_000,
        "queued.max.messages.kbytes": 8192,
        "fetch.max.bytes": record_limit(settings),
        "fetch.queue.backoff.ms": 10,
        "logger": _logger,
    }
    rules = _CONSUMER_RULES | {"group.id": group}
    if from_start:
        rules["auto.offset.reset"] = "earliest"
    return _build(Consumer, settings, defaults | dict(tuning or {}), rules)


def new_admin(
    settings: Settings, on_error: Callable[[KafkaError], None] | None = None
) -> AdminClient:
    """`on_error` hears of failed connections, during `poll`."""
    # Its failures reach the caller, who can say more than the client's log would.
    defaults: dict[str, Any] = {"log_level": 0} | ({"error_cb": on_error} if on_error else {})
    return _build(AdminClient, settings, defaults, {})


def _build(
    kind: Callable[[dict[str, Any]], Client],
    settings: Settings,
    defaults: Mapping[str, Any],
    rules: Mapping[str, Any],
) -> Client:
    kafka = settings.kafka
    if kafka.bootstrap is None:
        raise ConfigError(
            f"kafka.bootstrap is not set. Set it in {settings.path} or TARRY_KAFKA__BOOTSTRAP, "
            "or start `tarry dev`, which supplies it."
        )
    if fixed := _FIXED & kafka.librdkafka.keys():
        raise ConfigError(f"kafka.{min(fixed)}: Tarry's promises rest on its value. Remove it.")
    common = {
        "bootstrap.servers": kafka.bootstrap,
        "client.id": "tarry",
        "allow.auto.create.topics": False,
        "socket.keepalive.enable": True,
        "reconnect.backoff.max.ms": 1000,
        "message.max.bytes": record_limit(settings),
    }
    given = secured(settings)
    if "log.level" in given:  # The one name with an underscore, which the section reads as a dot.
        given["log_level"] = given.pop("log.level")
    try:
        return kind({**common, **defaults, **given, **rules})
    except KafkaException as error:
        raise ConfigError(
            f"[kafka]: {error.args[0].str()}. Besides {', '.join(_own_keys(settings))}, this "
            "section takes librdkafka's settings: fix or remove the key."
        ) from None


def _own_keys(settings: Settings) -> list[str]:
    return [key for key in type(settings.kafka).model_fields if key != "librdkafka"]
