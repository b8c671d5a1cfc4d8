"""`mizan proxy` and `mizan wrap`."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from mizan.cli.context_option import context_option
from mizan.cli.evidence import home_option
from mizan.cli.signers import secret_option
from mizan.core import http_server
from mizan.engine.guard import Guard

_DEFAULT_PORT = 8471
_PROVIDER_URLS = {
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
}
_FORWARDED_SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_SERVER_OPTIONS: dict[str, Any] = {"lifespan": "off", "ws": "none", "proxy_headers": False}


def _add_proxy_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for add_option in (
        home_option,
        context_option,
        secret_option,
        click.option(
            "--no-sync", is_flag=True, help="Skip fsync: a power failure can lose receipts."
        ),
        click.option(
            "--wait", type=click.FloatRange(0, 3600), help="Seconds that a held call waits."
        ),
        click.option("--user", metavar="ID", help="[default: the header Mizan-User]"),
        click.option(
            "--run", "run_id", metavar="ID", help="[default: Mizan-Run, or the conversation]"
        ),
        click.option("--policy", metavar="FILE", help="[default: the nearest mizan.yaml]"),
    ):
        command = add_option(command)
    return command


def _create_proxies(options: dict[str, Any], *targets: str) -> list[Any]:
    secret = os.environ.get(options["secret_env"]) or None
    guard = Guard(
        options["policy"], home=options["home"], secret=secret, sync=not options["no_sync"]
    )
    proxy_class = import_module("mizan.adapters.clients.proxy").Proxy
    return [
        proxy_class(
            guard, target, options["run_id"], options["user"], options["wait"], options["context"]
        )
        for target in targets
    ]


@click.command()
@click.option("--target", required=True, metavar="URL", help="The provider's base URL.")
@click.option("--port", type=click.IntRange(0, 65535), default=_DEFAULT_PORT, show_default=True)
@_add_proxy_options
def proxy(target: str, port: int, **options: Any) -> None:
    """Proxy a program's model requests on loopback, and evaluate each tool call."""
    (app,) = _create_proxies(options, target)
    listener, address = http_server.create_listening_socket("127.0.0.1", port)
    click.echo(f"Listening on http://{address}", err=True)
    http_server.run_server(app, listener, **_SERVER_OPTIONS)


def _is_foreground_process() -> bool:
    with suppress(OSError), open("/dev/tty", "rb") as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option(
    "--target",
    metavar="URL",
    help="[default: OPENAI_BASE_URL and ANTHROPIC_BASE_URL, or the providers' URLs]",
)
@_add_proxy_options
def wrap(words: tuple[str, ...], target: str | None, **options: Any) -> int:
    """Run a program with its OpenAI and Anthropic clients pointed at the proxy."""
    targets = [
        target or os.environ.get(name) or default_url
        for name, default_url in _PROVIDER_URLS.items()
    ]
    apps = _create_proxies(options, *targets)
    # The child process is the one being guarded, so it must not inherit Mizan's keys.
    env = {
        variable: value
        for variable, value in os.environ.items()
        if not variable.startswith("MIZAN_") and variable != options["secret_env"]
    }
    for name, app, upstream_url in zip(_PROVIDER_URLS, apps, targets, strict=True):
        listener, address = http_server.create_listening_socket("127.0.0.1", 0)
        threading.Thread(
            target=http_server.run_server, args=(app, listener), kwargs=_SERVER_OPTIONS, daemon=True
        ).start()
        needs_version_path = (
            name == "OPENAI_BASE_URL" and upstream_url.rstrip("/").count("/") == 2 and target
        )
        env[name] = f"http://{address}" + "/v1" * bool(needs_version_path)
    env["OPENAI_API_BASE"] = env["OPENAI_BASE_URL"]
    for name in ("NO_PROXY", "no_proxy"):
        env[name] = ",".join(filter(None, (env.get(name), "127.0.0.1")))
    child: subprocess.Popen[bytes] | None = None
    pending_signals: list[int] = []

    def forward_signal(signum: int, frame: object) -> None:
        if child is None:
            pending_signals.append(signum)
        elif signum not in (signal.SIGINT, signal.SIGQUIT) or not _is_foreground_process():
            child.send_signal(signum)  # a terminal sends SIGINT and SIGQUIT to the child itself

    for name in _FORWARDED_SIGNALS:
        if signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), forward_signal)
    try:
        child = subprocess.Popen(words, env=env, close_fds=False)
    except OSError as error:
        click.echo(f"mizan: {words[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    for signum in pending_signals:
        child.send_signal(signum)
    status = child.wait()
    for app in apps:
        app.client_state.finalize_open_calls()
    return status if status >= 0 else 128 - status
