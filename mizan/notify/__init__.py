"""Listeners that send notifications of held calls, blocked calls and false claims."""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = ["Apprise", "Webhook"]

if TYPE_CHECKING:
    from mizan.notify.channels import Apprise, Webhook
else:
    __getattr__ = create_lazy_getattr(__name__, {"channels": "Apprise Webhook"})
