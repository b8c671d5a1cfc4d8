"""Classifies a URL's destination from its text alone."""

import ipaddress
import re
import socket
import unicodedata
from fnmatch import fnmatchcase
from urllib.parse import unquote

from mizan.core import limits
from mizan.policy.checks.context import Context

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_WEB_SCHEMES = {"http", "https", "ws", "wss"}
_HOSTLESS_SCHEMES = {"mailto", "tel", "sms", "about", "data", "blob", "urn"}
_DANGEROUS_SCHEMES = {
    *("file", "gopher", "dict", "jar", "netdoc", "ldap", "ldaps", "tftp", "telnet", "smb", "ftp"),
    *("javascript", "vbscript", "view-source", "php", "phar", "expect", "chrome", "unix"),
    *("http+unix", "ext", "redis"),
}
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*):(?!\d+(?:[/?#]|$))", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"\[([^\]]*)\](?::\d*)?|([^:\[\]]*)(?::\d*)?")
_NAME = re.compile(r"[\w.-]+")
_NUMERIC = re.compile(r"(?:(?:0x[0-9a-f]*|\d+)\.){0,3}(?:0x[0-9a-f]*|\d+)")
# Public DNS services that resolve a name to the address embedded in it.
_WILDCARD_DNS = re.compile(
    r"(?:^|[.-])(?:((?:\d{1,3}[.-]){3}\d{1,3})|([0-9a-f]{8}))\.(?:nip|sslip|xip)\.io$"
)
_LOCAL_NAME = re.compile(
    r"(?:^|\.)(?:localhost|local|localdomain|internal|intranet|lan|corp|home|home\.arpa|svc"
    r"|localtest\.me|lvh\.me)$"
)
_METADATA_NAME = re.compile(
    r"metadata(?:\.google\.internal|\.goog)?|instance-data(?:\.ec2\.internal)?"
)
_METADATA = {
    ipaddress.ip_address(address)
    for address in ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254")
}
_IPV4_EMBEDDING_NETWORKS = [
    ipaddress.ip_network(net) for net in ("::/96", "::ffff:0:0:0/96", "64:ff9b::/96")
]


def check_url(
    url: str, context: Context, *, any_scheme: bool = False, may_be_private: bool = False
) -> None:
    # Browsers remove these characters before parsing a URL.
    text = re.sub(r"[\t\r\n]", "", url).strip("".join(map(chr, range(33))))
    scheme = match[1].lower() if (match := _SCHEME.match(text)) else None
    rest = text[match.end() :] if match else text
    is_unusual = scheme not in (None, *_WEB_SCHEMES, *_HOSTLESS_SCHEMES) and context.is_certain
    if (is_unusual or scheme in _DANGEROUS_SCHEMES) and not any_scheme:
        context.report("url.scheme")
    if scheme == "data" and not rest.lower().startswith(("image/", "audio/", "video/")):
        context.report_unparsed("url.scheme")
    is_relative = scheme is None and (not text or re.match(r"[/.#?](?![/\\])", text))
    if (
        scheme in _HOSTLESS_SCHEMES
        or is_relative
        or (scheme not in (None, *_WEB_SCHEMES) and rest[:2] != "//")
    ):
        return
    # Parsers disagree on whether a backslash ends the host, so both interpretations are checked.
    for delimiters in dict.fromkeys((r"[/?#\\]", r"[/?#]") if "\\" in rest else (r"[/?#]",)):
        authority = re.split(delimiters, rest.lstrip("/\\"), maxsplit=1)[0]
        finding = _evaluate_host(
            _parse_host(authority), scheme in _WEB_SCHEMES or context.is_certain, context
        )
        if finding == "url.unparsed":
            context.report_unparsed(finding)
        elif not (may_be_private and finding == "url.private"):
            context.report(finding)


def _parse_host(authority: str) -> str | None:
    host_and_port = authority.rpartition("@")[2]
    match = (
        _HOST_AND_PORT.fullmatch(host_and_port) if len(host_and_port) <= limits.HOST_CHARS else None
    )
    if match is None:
        return None
    if match[1] is not None:
        return match[1].partition("%")[0].lower()
    # As IDNA maps a name: wide and circled forms, other full stops, and invisible characters.
    name = unicodedata.normalize("NFKC", unquote(match[2])).lower().replace("。", ".")
    if not name.isascii():
        visible = (char for char in name if unicodedata.category(char) not in ("Cf", "Mn"))
        name = "".join(str(int(char)) if char.isdecimal() else char for char in visible)
    return name.rstrip(".") if _NAME.fullmatch(name) else None


def _evaluate_host(host: str | None, is_address: bool, context: Context) -> str | None:
    """`is_address` is false for a bare word in an argument that is only guessed to be a URL."""
    if context.settings.hosts:
        for allowed in context.settings.hosts:
            if host is None or not any(
                _encode_idna(host) == _encode_idna(pattern) or fnmatchcase(host, pattern)
                for pattern in allowed
            ):
                return "url.host"
    if host is None:
        return "url.unparsed"
    finding = _classify_host(host, is_address or "." in host or host == "localhost")
    # A private host is allowed if the policy lists it literally.
    is_listed = any(host in allowed for allowed in context.settings.hosts)
    return None if is_listed and finding == "url.private" else finding


def _encode_idna(host: str) -> str:
    try:
        return host if host.isascii() else host.encode("idna").decode()
    except UnicodeError:
        return host


def _classify_host(host: str, is_address: bool) -> str | None:
    if not is_address and ":" not in host:
        return None
    if match := _WILDCARD_DNS.search(host):
        host = match[1].replace("-", ".") if match[1] else f"0x{match[2]}"
    if ":" not in host and not _NUMERIC.fullmatch(host):
        if _METADATA_NAME.fullmatch(host):
            return "url.link-local"
        return "url.private" if "." not in host or _LOCAL_NAME.search(host) else None
    try:
        # inet_aton parses octal, hex and short forms as clients do, with no DNS lookup.
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return "url.unparsed"
    address = _extract_ipv4(address)
    if address.is_link_local or address in _METADATA:
        return "url.link-local"
    is_site_local = getattr(address, "is_site_local", False)
    return (
        None
        if address.is_global and not address.is_multicast and not is_site_local
        else "url.private"
    )


def _extract_ipv4(address: Address) -> Address:
    """Return the IPv4 address embedded in `address`, or else `address` itself."""
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if any(address in network for network in _IPV4_EMBEDDING_NETWORKS):
        return ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address
