"""Scan files with a Cordon server, manage an account there, and verify its webhooks."""

from collections.abc import Mapping
from typing import cast

from standardwebhooks import Webhook, WebhookVerificationError

from ._client import Cordon
from ._http import CordonError, CordonTimeout
from .types import WebhookEvent

__all__ = ["Cordon", "CordonError", "CordonTimeout", "WebhookVerificationError", "verify_webhook"]


def verify_webhook(body: bytes | str, headers: Mapping[str, str], secret: str) -> WebhookEvent:
    """Return the event in a raw body, or raise WebhookVerificationError if it is forged or five minutes off."""
    return cast(WebhookEvent, Webhook(secret).verify(body, dict(headers.items())))
