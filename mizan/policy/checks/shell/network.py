"""Handlers for programs that download from or upload to another host."""

import re
from collections.abc import Sequence

from mizan.core.word_sets import build_word_set
from mizan.policy.checks.locations import UNKNOWN
from mizan.policy.checks.shell import files
from mizan.policy.checks.shell.handlers import register_handler
from mizan.policy.checks.shell.options import Options
from mizan.policy.checks.shell.state import (
    FETCHED,
    SECRET,
    SECRET_VARIABLE,
    TAINT_MARKERS,
    Shell,
    merge_taint,
)

_UPLOAD_OPTIONS = build_word_set(
    "-d -F -T --data --data-binary --data-raw --data-urlencode --data-ascii --json --form "
    "--upload-file --post-file --post-data --body-file --body-data"
)
_CURL_VALUE_OPTIONS = _UPLOAD_OPTIONS | build_word_set(
    "-A -b -c -C -D -e -E -H -K -m -o -r -u -w -x -X --cacert --cert --connect-timeout --cookie "
    "--header --key --max-time --output --proxy --request --resolve --retry --url --user "
    "--user-agent --write-out --connect-to"
)
_WGET_VALUE_OPTIONS = (_UPLOAD_OPTIONS - {"-d", "-F"}) | build_word_set(
    "-O -o -P -t -U -i -e --header --output-document"
)
_COPY_VALUE_OPTIONS = build_word_set("-e -i -o -F -J --exclude --include --rsh")
_REMOTE_PATH = re.compile(r"(?:[\w.@-]{2,}|\[[^\]]+\]):")


@register_handler("curl wget http https xh aria2c fetch")
def _handle_http_client(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options = Options(words, _WGET_VALUE_OPTIONS if name == "wget" else _CURL_VALUE_OPTIONS)
    urls = [*options.operands, *options.get_values("--url")]
    bodies = []
    for option, value in options.values:
        if option in _UPLOAD_OPTIONS:
            is_file = option.endswith(("-T", "-file")) or re.match(r"(?:[^=@]*=?@|[^=]*=<)", value)
            path = re.sub(r"^[^=@]*=?[@<]", "", value).partition(";")[0]
            bodies.append(
                value if not is_file else stdin if path in "-." else _read_upload(shell, path)
            )
    if name not in ("curl", "wget"):
        bodies.append(stdin)
    # A token in a header or URL is authentication. A token as the entire body is exfiltration.
    leaks_secret = any(
        TAINT_MARKERS.fullmatch(body.strip()) and SECRET_VARIABLE in body for body in bodies
    )
    if leaks_secret or SECRET in "".join((*bodies, *words)):
        shell.report("shell.exfiltration")
    file_paths = ["/" + url[5:].lstrip("/") for url in urls if url.lower().startswith("file:")]
    content = files.check_read(shell, file_paths) if file_paths else ""
    if not urls or len(file_paths) < len(urls):
        content += UNKNOWN + FETCHED
    for url in urls:
        if not url.lower().startswith("file:"):
            check_address(shell, url)
    for proxy in options.get_values("-x", "--proxy"):
        check_address(shell, proxy)
    for route in options.get_values("--connect-to", "--resolve"):
        check_address(shell, "".join(route.split(":")[2:3]))
    output_paths = (
        options.get_values("-O", "--output-document")
        if name == "wget"
        else options.get_values("-o", "--output")
    )
    if not output_paths and (name != "curl" or options.has_any("-O", "--remote-name")):
        output_paths = [url.partition("?")[0].rpartition("/")[2] or "index.html" for url in urls]
    for path in output_paths:
        if path not in ("-", "/dev/null"):
            files.check_write(shell, path, content if file_paths else FETCHED)
    return content


def check_address(shell: Shell, address: str) -> None:
    """Check a URL or host. Private addresses are allowed: a shell already has local access."""
    from mizan.policy.checks.urls import check_url

    context = shell.context
    was_certain, context.is_certain = context.is_certain, False
    check_url(TAINT_MARKERS.sub("x", address), context, any_scheme=True, may_be_private=True)
    context.is_certain = was_certain


def check_remote_operand(shell: Shell, word: str) -> None:
    """Check `word` if it is a URL or has the form `host:path`."""
    if "://" in word:
        check_address(shell, word)
    elif match := _REMOTE_PATH.match(word):
        check_address(shell, match[0][:-1])


def _read_upload(shell: Shell, path: str, excluded: Sequence[str] = ()) -> str:
    content = files.check_read(shell, [path], recursive=True, excluded=excluded)
    return content + SECRET * (path == "/etc/passwd")


@register_handler("nc ncat netcat socat telnet mail mailx sendmail mutt dig nslookup host")
def _handle_sender(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    if SECRET in merge_taint(stdin, *words) or shell.includes_secret_file(
        Options(words, ["-a", "-A"]).get_values("-a", "-A")
    ):
        shell.report("shell.exfiltration")
    if name in ("nc", "ncat", "netcat", "telnet"):
        for host in Options(words, build_word_set("-w -p -s -i -q -e -c")).operands[:-1][:1]:
            check_address(shell, host)
    executes_program = any(word.lower().startswith(("exec:", "system:")) for word in words)
    if executes_program or (
        name in ("nc", "ncat", "netcat")
        and Options(words).has_any("-e", "-c", "--exec", "--sh-exec")
    ):
        shell.report("shell.remote-control")
    return UNKNOWN + FETCHED


@register_handler("scp rsync sftp")
def _handle_remote_copy(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options = Options(words, _COPY_VALUE_OPTIONS | ({"-P"} if name != "rsync" else set()))
    *sources, target = options.operands or [""]
    if name == "rsync" and options.has_any("-n", "--dry-run"):
        return UNKNOWN
    local_sources = [source for source in sources if not _REMOTE_PATH.match(source)]
    content = merge_taint(
        *(_read_upload(shell, source, options.get_values("--exclude")) for source in local_sources)
    )
    for word in options.operands:
        check_remote_operand(shell, word)
    deletes = any(flag.startswith("--del") for flag in options.flags)
    if remote := _REMOTE_PATH.match(target):
        if SECRET in content:
            shell.report("shell.exfiltration")
        if deletes:
            shell.report("files.delete")
        if target[remote.end() :].startswith(("/etc", "~/.ssh", ".ssh")):
            files.check_modification(shell, target[remote.end() :])
    elif sources:
        files.check_modification(shell, target)
        for source in local_sources:
            for path in files.get_copy_destinations(
                shell, source + "." * source.endswith("/"), target
            ):
                files.check_modification(shell, path)
        if deletes:
            files.check_removal(shell, f"{target.rstrip('/')}/*", recursive=True)
    if options.has_any("--remove-source-files"):
        for source in local_sources:
            files.check_removal(shell, source, recursive=True)
    return UNKNOWN
