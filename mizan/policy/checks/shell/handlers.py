"""Registry of handlers for programs that need more analysis than a pattern match."""

from collections.abc import Callable

from mizan.policy.checks.shell.state import Shell

Handler = Callable[[Shell, str, list[str], str], str]
"""Takes the shell, program name, arguments and stdin, and returns the modelled stdout."""

HANDLERS: dict[str, Handler] = {}


def register_handler(names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register
