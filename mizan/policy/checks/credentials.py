"""Keys and tokens of well-known formats, in a call's encoded arguments."""

import re
from functools import cache

_WORD = rb"[\w-]"
_AWS_SECRET = rb"""[\\"' :=]{1,8}[A-Za-z0-9+/]{40}(?<!EXAMPLEKEY)"""
_DATABASE_SCHEMES = (
    b"postgres://",
    b"postgresql://",
    b"mysql://",
    b"mongodb://",
    b"mongodb+srv://",
)
# Not a placeholder, and not a server on this machine or in a compose file.
_PASSWORD_IN_URL = (
    rb"[\w.-]{1,64}:(?![$<{%*]|(?i:(?:your|my)?_?(?:pass|secret|changeme)))[^@/\s\"]{6,128}@"
    rb"(?!127\.)[\w-]{1,64}\."
)

# Maps each prefix to the pattern of its suffix. Prefixes are searched first, which is much cheaper.
FORMATS: dict[bytes, bytes] = {
    **dict.fromkeys((b"AKIA", b"ASIA"), rb"[A-Z0-9]{16}(?<!EXAMPLE)(?![A-Za-z0-9])"),  # AWS
    **dict.fromkeys((b"AWS_SECRET_ACCESS_KEY", b"aws_secret_access_key"), _AWS_SECRET),
    **dict.fromkeys(_DATABASE_SCHEMES, _PASSWORD_IN_URL),
    **dict.fromkeys((b"ghp_", b"gho_", b"ghu_", b"ghs_", b"ghr_"), rb"[A-Za-z0-9]{30}"),
    b"github_pat_": rb"\w{40}",
    b"glpat-": _WORD + rb"{20}",
    **dict.fromkeys((b"xoxb-", b"xoxp-", b"xoxa-", b"xoxs-", b"xapp-"), rb"\d[\w-]{15}"),  # Slack
    b"sk-": rb"(?:(?:ant|proj|svcacct|admin|or)-[\w-]{20}|[A-Za-z0-9]{32})",  # model providers
    **dict.fromkeys((b"sk_live_", b"rk_live_", b"whsec_"), rb"[A-Za-z0-9]{16}"),  # Stripe
    **dict.fromkeys((b"AIza", b"ya29.", b"GOCSPX-"), _WORD + rb"{28}"),  # Google
    **dict.fromkeys((b"npm_", b"hf_", b"gsk_", b"xai-"), rb"[A-Za-z0-9]{34}"),
    b"pypi-AgE": _WORD + rb"{40}",
    b"SG.": rb"[\w-]{20,24}\.[\w-]{30}",  # SendGrid
    **dict.fromkeys((b"dop_v1_", b"shpat_"), rb"[0-9a-f]{32}"),  # DigitalOcean, Shopify
    b"hvs.": _WORD + rb"{24}",  # Vault
    b"AGE-SECRET-KEY-1": rb"[A-Z0-9]{50}",
    b"AccountKey=": rb"[A-Za-z0-9+/]{80}",  # Azure
    b"eyJhbGci": rb"[\w-]{4,400}\.eyJ[\w-]{8,4000}\.[\w-]{16}",  # a signed JSON Web Token
    # The header alone is not a key. The input is JSON, so a line break appears as an escape
    # sequence.
    b"PRIVATE KEY": rb"(?: BLOCK)?-----(?:\\{1,4}[rnt]| ){1,40}(?:[A-Za-z0-9+/]{3}|Proc-)"
    rb"|(?: BLOCK)?-----[A-Za-z0-9+/]{20}",
}
_INSIDE_WORD = re.compile(rb"(?<=[A-Za-z0-9])(?<!\\[nrt])(?<!%[0-9A-Fa-f]{2})")


@cache
def _compile_suffix(prefix: bytes) -> re.Pattern[bytes]:
    return re.compile(FORMATS[prefix])


def is_credential(encoded: bytes, start: int, end: int) -> bool:
    """Return whether the prefix at `encoded[start:end]` starts a credential."""
    has_suffix = _compile_suffix(encoded[start:end]).match(encoded, end) is not None
    return has_suffix and _INSIDE_WORD.match(encoded, start) is None
