"""SAP LeanIX's GraphQL API, for handlers: `api = leanix.client(ctx)`."""

from tarry.leanix.calls import BlockingClient, Client, client
from tarry.leanix.changes import (
    Change,
    create_subscription,
    delete_subscription,
    patch,
    update_subscription,
)
from tarry.leanix.session import GraphQLError, RevisionClash
from tarry.leanix.tokens import fake_token

__all__ = [
    "BlockingClient",
    "Change",
    "Client",
    "GraphQLError",
    "RevisionClash",
    "client",
    "create_subscription",
    "delete_subscription",
    "fake_token",
    "patch",
    "update_subscription",
]
