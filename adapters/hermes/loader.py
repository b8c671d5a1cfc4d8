"""`mizan hook install hermes` copies this into the plugin's directory as `__init__.py`.

Hermes continues without a plugin that fails to load, so this must load even if Mizan does not.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any


def register(ctx: Any) -> None:
    directory = Path(__file__).parent
    try:
        plugin = import_module("mizan.adapters.hermes.plugin")
        config = json.loads((directory / "mizan.json").read_bytes())
        plugin.Plugin(Path(config["policy"]), Path(config["home"]), directory).register(ctx)
    except Exception as error:
        message = (
            f"Mizan blocked this call, as its plugin could not load ({error!r}). Tell the user to "
            f"install Mizan for {sys.executable} and run `mizan hook install hermes` again."
        )
        ctx.register_hook("pre_tool_call", lambda **_: {"action": "block", "message": message})
