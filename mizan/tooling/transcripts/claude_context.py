"""Selects the Claude Code entries that count as claim evidence, for the hook and the importer."""

from typing import Any, Literal

from mizan.policy.constraints.fields import iter_text_values


def get_attachment_text(entry: dict[str, Any]) -> str:
    """Return the text of an attachment shown to the model, such as a file or a queued prompt."""
    attachment = entry["attachment"]
    if str(attachment.get("type")).startswith("hook"):
        return ""  # hook output may quote the claim that is being verified
    return "\n".join(text for _, text in iter_text_values(attachment, ()))


def get_entry_author(entry: dict[str, Any]) -> Literal["user", "host"] | None:
    """Return the author of a `user` entry, or None for a summary, which the model wrote."""
    if entry.get("isCompactSummary"):
        return None
    return "host" if entry.get("isMeta") else "user"
