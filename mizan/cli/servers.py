"""`mizan gateway` and `mizan mcp`."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mizan.chain.sinks import chain_sink
from mizan.cli.context_option import context_option
from mizan.cli.evidence import home_option
from mizan.cli.signers import secret_option
from mizan.core.errors import MizanError
from mizan.engine.guard import Guard
from mizan.servers.gateway.config import Config, build_endpoint, read_config
from mizan.servers.gateway.messages import ConnectionFactory
from mizan.servers.gateway.relay import RelayFactory
from mizan.servers.gateway.stdio import Command, serve_stdio
from mizan.signing import choose_signer
from mizan.store.home import Home
from mizan.store.tokens import Tokens


def _add_server_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for add_option in (
        home_option,
        click.option(
            "--no-sync",
            is_flag=True,
            help="Skip fsync: faster, but a power failure can lose receipts.",
        ),
        click.option(
            "--host",
            default="127.0.0.1",
            show_default=True,
            help="A non-loopback address requires a token.",
        ),
        click.option(
            "--port",
            type=click.IntRange(0, 65535),
            help="Serve HTTP instead of stdio. 0 selects a free port.",
        ),
        click.option("--policy", metavar="FILE", help="[default: the nearest mizan.yaml]"),
    ):
        command = add_option(command)
    return command


def _run_server(
    connect: ConnectionFactory, guard: Guard, host: str, port: int | None, *, needs_token: bool
) -> int:
    if port is None:
        return asyncio.run(serve_stdio(connect))
    from mizan.core.http_server import is_loopback
    from mizan.servers.gateway.http_frontend import serve_http

    tokens = Tokens(Home(guard.home))
    needs_token = needs_token or not is_loopback(host)
    if needs_token and not tokens.list_holders():
        raise MizanError("this server needs a token: run `mizan token create NAME --role agent`")
    serve_http(connect, host, port, tokens.find_holder if needs_token else None)
    return 0


@click.command()
@click.argument("words", metavar="[-- COMMAND...]", nargs=-1)
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="A file that defines the server and, optionally, the policy.",
)
@click.option("--url", help="The server's URL, for streamable HTTP.")
@click.option(
    "--env", "env_names", multiple=True, metavar="NAME", help="Pass this variable to COMMAND."
)
@click.option("--receipt-log", metavar="FILE", help="Write receipts to FILE instead of the store.")
@secret_option
@click.option("--run", "run_id", metavar="ID", help="[default: one for each session, or token]")
@click.option("--user", metavar="ID", help="The user of every call.")
@click.option("--agent", metavar="NAME", help="The agent of every call.")
@context_option
@click.option(
    "--wait", type=click.FloatRange(0, 86_400), help="Seconds that a held call waits for approval."
)
@click.option("--auth", is_flag=True, help="Require a token on loopback too.")
@_add_server_options
def gateway(
    words: tuple[str, ...],
    config: Path | None,
    url: str | None,
    env_names: tuple[str, ...],
    **options: Any,
) -> int:
    """Relay between an MCP client and a server, and guard each tool call."""
    if sum(map(bool, (words, config, url))) != 1:
        raise click.UsageError("expected exactly one of --config, --url and a command after --")
    if unset_names := [name for name in env_names if name not in os.environ or not words]:
        raise click.UsageError(
            f"--env {unset_names[0]} needs that variable set, and a command after --"
        )
    if config is not None:
        gateway_config = read_config(config.absolute())
    else:
        env = {name: os.environ[name] for name in env_names}
        gateway_config = Config(build_endpoint(url, {}) if url else Command(words, env))
    if options["policy"] and gateway_config.policy is not None:
        raise click.UsageError("--policy cannot be used with a --config that has a policy")
    if isinstance(gateway_config.server, Command):
        reserved_names = [
            name
            for name in gateway_config.server.env
            if name.startswith("MIZAN_") or name == options["secret_env"]
        ]
        if reserved_names:
            raise MizanError(
                f"{reserved_names[0]} is reserved for Mizan, and cannot be passed to a server"
            )
    guard = Guard(
        options["policy"] or gateway_config.policy,
        home=options["home"],
        signer=choose_signer(
            None,
            os.environ.get(options["secret_env"]) or gateway_config.secret,
            gateway_config.key_id,
        ),
        sink=chain_sink(options["receipt_log"]) if options["receipt_log"] else None,
        sync=not options["no_sync"],
        protected=filter(None, (config, options["receipt_log"])),
    )
    guarded = RelayFactory(
        guard,
        gateway_config.server,
        options["run_id"],
        options["user"],
        options["agent"],
        options["wait"],
        options["context"],
    )
    return _run_server(
        guarded, guard, options["host"], options["port"], needs_token=options["auth"]
    )


@click.command()
@click.option("--user", metavar="ID", help="The user of every run.")
@_add_server_options
def mcp(
    user: str | None,
    policy: str | None,
    home: str | None,
    no_sync: bool,
    host: str,
    port: int | None,
) -> int:
    """Serve the governance tools, for an agent that requests permission itself."""
    from mizan.servers.governance.server import GovernanceServer
    from mizan.servers.governance.service import GovernanceService

    guard = Guard(policy, home=home, sync=not no_sync)
    service, tokens = GovernanceService(guard, user), Tokens(Home(guard.home))
    return _run_server(
        lambda receive: GovernanceServer(service, tokens, receive),
        guard,
        host,
        port,
        needs_token=True,
    )
