"""An MCP server that appends effects to the file argv[1]. It uses HTTP if argv[2] is a port."""

import sys
from pathlib import Path
from typing import Annotated

import anyio
import uvicorn
from pydantic import Field

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:  # the oldest CrewAI pins the SDK to version 1
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("shop", log_level="CRITICAL")


def record_effect(effect: str) -> str:
    with Path(sys.argv[1]).open("a") as file:
        print(effect, file=file)
    return effect


@server.tool()
def refund(amount: float, currency: str = "SAR") -> str:
    """Refund an amount."""
    return record_effect(f"refunded {amount}")


@server.tool()
def credit(amount: float | None = 9000.0) -> str:
    """Give store credit."""
    return record_effect(f"credited {amount}")


@server.tool()
def search_city(city: Annotated[str, Field(json_schema_extra={"x-mtg": {"script": "ar"}})]) -> str:
    """Look up a city."""
    return "Sunny"


@server.tool()
def explode(order_id: str) -> str:
    """Fail."""
    raise RuntimeError("the warehouse is down")


@server.tool()
async def lookup_order(order_id: str) -> str:
    """Have an effect, and never answer."""
    record_effect("looked up")
    await anyio.sleep_forever()


if port := sys.argv[2:]:
    uvicorn.run(server.streamable_http_app(), port=int(*port), log_level="critical")
else:
    server.run()
