"""Every sender that Tarry knows by name."""

from dataclasses import replace

from tarry.senders import keys, quirks
from tarry.senders.messages import Reply
from tarry.senders.schemes import Basic, Signature, Token
from tarry.senders.sender import Sender

_MINUTE, _HOUR, _DAY = 60.0, 3600.0, 86400.0
_MIB = 1024 * 1024
_attribute = quirks.CloudEventsAttribute


def _standard_scheme(brand: str) -> Signature:
    return Signature(
        header=f"{brand}-signature",
        prefixes=("v1,", "v1a,"),
        separator=" ",
        signed=f"{{header:{brand}-id}}.{{timestamp}}.{{body}}",
        encoding="base64",
        key=keys.standard_key,
        secret_form="whsec_ or whpk_, followed by base64",
        timestamp_header=f"{brand}-timestamp",
    )


def _v0_scheme(brand: str, tolerance: float | None) -> Signature:
    return Signature(
        header=f"x-{brand}-signature",
        prefixes=("v0=",),
        signed="v0:{timestamp}:{body}",
        timestamp_header=f"x-{brand}-request-timestamp",
        tolerance=tolerance,
    )


_HUB_256 = Signature(header="x-hub-signature-256", prefixes=("sha256=",))
_ATLASSIAN = Signature(header="x-hub-signature", prefixes=("sha256=",))
_DISCORD = Signature(
    header="x-signature-ed25519",
    signed="{timestamp}{body}",
    key=keys.ed25519_hex_key,
    secret_form="the application's public key, in hex",
    timestamp_header="x-signature-timestamp",
    tolerance=None,
)
_EASYPOST = Signature(
    header="x-hmac-signature", prefixes=("hmac-sha256-hex=",), key=keys.normalised_key
)

_standard = Sender(
    scheme=_standard_scheme("webhook"),
    id="header:webhook-id",
    type="type",
    created_at="timestamp",
    window=15.0,
    retries=_DAY,
)
_gitlab = Sender(
    scheme=Token(header="x-gitlab-token"),
    id="header:webhook-id || header:idempotency-key",
    type=("object_kind || event_name", "object_attributes.action"),
    entity=("project.id", "object_kind", "object_attributes.id || ref"),
    keep_headers=("x-gitlab-event", "x-gitlab-instance"),
)
_easypost = Sender(
    scheme=_EASYPOST,
    id="id",
    type="description",
    entity="result.id",
    created_at="created_at",
    window=7.0,
    retries=_HOUR,
)
_meta = Sender(
    scheme=_HUB_256,
    id="message.id",
    spare_id=("status.id", "status.status", "status.recipient_id"),
    type=("field || object", "message.type || status.status"),
    entity="message.from || status.recipient_id",
    created_at="message.timestamp || status.timestamp || time",
    split=quirks.split_meta,
    greeting=quirks.greet_meta,
    window=5.0,
    retries=7 * _DAY,
)

# Where LeanIX's events name their Fact Sheet. A relation has two: its source counts.
_FACT_SHEET = (
    "factSheet.id",
    "fsIdAndRev.id",
    "factSheetId",
    "relation.fromId",
    "fromDetails.factSheetInfos.idAndRev.id",
    "relation.toId",
    "toDetails.factSheetInfos.idAndRev.id",
)


def _wrapped_or_bare(*paths: str) -> str:
    return " || ".join([*(f"payload.{path}" for path in paths), *paths])


PRESETS: dict[str, Sender] = {
    "standard": _standard,
    "svix": replace(
        _standard,
        scheme=_standard_scheme("svix"),
        id="header:svix-id",
        type="type || event_type || eventType",
    ),
    "github": Sender(
        scheme=_HUB_256,
        id="header:x-github-delivery",
        type=("header:x-github-event", "action"),
        entity="pull_request.id || issue.id || discussion.id || repository.id",
        keep_headers=("x-github-hook-id",),
    ),
    "stripe": Sender(
        scheme=Signature(
            header="stripe-signature",
            prefixes=("v1=",),
            separator=",",
            signed="{timestamp}.{body}",
            timestamp_prefix="t=",
        ),
        id="id",
        type="type",
        entity="data.object.id || related_object.id",
        created_at="created",
        retries=3 * _DAY,
    ),
    "shopify": Sender(
        scheme=Signature(header="x-shopify-hmac-sha256", encoding="base64"),
        id="header:x-shopify-webhook-id",
        type="header:x-shopify-topic",
        entity=("header:x-shopify-shop-domain", "id"),
        created_at="header:x-shopify-triggered-at",
        keep_headers=("x-shopify-event-id", "x-shopify-api-version"),
        window=5.0,
        retries=4 * _HOUR,
    ),
    "slack": Sender(
        scheme=_v0_scheme("slack", tolerance=300.0),
        id="event_id || trigger_id",
        type="event.type || command || type",
        entity=(
            "team_id || team.id",
            "event.channel.id || event.channel || event.item.channel || channel_id || channel.id",
        ),
        created_at="event_time",
        challenge=quirks.answer_slack,
        window=3.0,
        retries=5 * _MINUTE,
    ),
    "gitlab": _gitlab,
    "gitlab-signed": replace(_gitlab, scheme=_standard.scheme),
    "twilio": Sender(
        scheme=quirks.TwilioSignature(
            header="x-twilio-signature", signed="{url}{body}", algorithm="sha1", encoding="base64"
        ),
        id=("MessageSid", "MessageStatus || SmsStatus"),
        spare_id="header:i-twilio-idempotency-token",
        type="MessageStatus || SmsStatus || CallStatus",
        entity="MessageSid || CallSid",
        window=15.0,
        accepted=Reply(b"<Response/>", headers={"content-type": "text/xml"}),
        max_body=_MIB,
    ),
    "jira": Sender(
        scheme=_ATLASSIAN,
        id="header:x-atlassian-webhook-identifier",
        type="webhookEvent",
        entity="issue.id",
        created_at="timestamp",
        retries=25 * _MINUTE,
    ),
    "bitbucket": Sender(
        scheme=_ATLASSIAN,
        id="header:x-request-uuid",
        type="header:x-event-key",
        entity=("repository.full_name", "pullrequest.id || repository.uuid"),
    ),
    "linear": Sender(
        scheme=quirks.LinearSignature(header="linear-signature", tolerance=60.0),
        type=("type", "action"),
        entity="data.id",
        created_at="createdAt",
        volatile=("webhookTimestamp",),
        keep_headers=("linear-delivery",),
        window=5.0,
        retries=6 * _HOUR,
    ),
    "paddle": Sender(
        scheme=Signature(
            header="paddle-signature",
            prefixes=("h1=",),
            separator=";",
            signed="{timestamp}:{body}",
            timestamp_prefix="ts=",
        ),
        id="event_id",
        type="event_type",
        entity="data.id",
        created_at="occurred_at",
        window=5.0,
        retries=3 * _DAY,
    ),
    "hubspot": Sender(
        scheme=quirks.HubSpotSignature(
            header="x-hubspot-signature-v3",
            signed="{method}{url}{body}{timestamp}",
            encoding="base64",
            timestamp_header="x-hubspot-request-timestamp",
            timestamp_format="milliseconds",
        ),
        type="subscriptionType",
        entity=("portalId", quirks.HubSpotObjectType(), "objectId || fromObjectId"),
        created_at="occurredAt",
        volatile=("attemptNumber",),
        split=quirks.split_array,
        window=5.0,
        retries=_DAY,
    ),
    "sendgrid": Sender(
        scheme=Signature(
            header="x-twilio-email-event-webhook-signature",
            signed="{timestamp}{body}",
            encoding="base64",
            key=keys.ecdsa_key,
            secret_form="the verification key, in base64",
            timestamp_header="x-twilio-email-event-webhook-timestamp",
            tolerance=None,
        ),
        id="sg_event_id",
        type="event",
        entity="sg_message_id || email",
        created_at="timestamp",
        split=quirks.split_array,
        retries=_DAY,
    ),
    "zoom": Sender(
        scheme=_v0_scheme("zm", tolerance=None),
        type="event",
        entity="payload.object.uuid || payload.object.id",
        created_at="event_ts",
        challenge=quirks.answer_zoom,
        window=3.0,
        retries=85 * _MINUTE,
    ),
    "meta": _meta,
    "whatsapp": _meta,
    "discord": Sender(
        scheme=_DISCORD,
        type="event.type",
        entity="event.data.id || event.data.user.id",
        created_at="event.timestamp",
        utc=True,
        challenge=quirks.answer_discord_event,
        window=3.0,
        retries=10 * _MINUTE,
        accepted=quirks.DISCORD_ACCEPTED,
    ),
    "discord-interactions": Sender(
        scheme=_DISCORD,
        id="id",
        type="type",
        entity="channel_id || guild_id",
        challenge=quirks.answer_discord_interaction,
        window=3.0,
        accepted=Reply({"type": 5}),  # "a message will follow"
    ),
    "easypost": _easypost,
    "easypost-v2": replace(
        _easypost,
        scheme=replace(
            _EASYPOST,
            header="x-hmac-signature-v2",
            signed="{timestamp}{method}{path}{body}",
            timestamp_header="x-timestamp",
            timestamp_format="rfc2822",
            tolerance=60.0,
        ),
    ),
    "graph": Sender(
        scheme=quirks.GraphClientState(),
        id=("subscriptionId", "id"),
        type="changeType || lifecycleEvent",
        entity="resourceData.id || resource",
        split=quirks.split_graph,
        greeting=quirks.greet_graph,
        window=3.0,
        retries=4 * _HOUR,
        accepted=Reply(status=202),
        max_body=4 * _MIB,
    ),
    "cloudevents": Sender(
        scheme=Token(prefix="Bearer ", parameter="access_token"),
        id=(_attribute("source"), _attribute("id")),
        type=_attribute("type"),
        entity=(_attribute("source"), _attribute("subject")),
        created_at=_attribute("time"),
        keep_headers=("ce-*",),
        split=quirks.split_cloudevents,
        greeting=quirks.greet_cloudevents,
        accepted=Reply(status=202),
    ),
    "leanix": Sender(
        scheme=Token(),
        id=(_wrapped_or_bare("workspaceId"), "id"),
        type=_wrapped_or_bare("type", "tag"),
        entity=_wrapped_or_bare(*_FACT_SHEET),
        created_at="createdAt || payload.createdAt",
        retries=10 * _DAY,
        blocks_on_error=True,
    ),
    "hmac": Sender(scheme=Signature(header="x-signature")),
    "token": Sender(scheme=Token(prefix="Bearer ")),
    "basic": Sender(scheme=Basic()),
}
