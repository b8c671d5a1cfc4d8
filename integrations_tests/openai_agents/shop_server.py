"""A stdio MCP server that appends each side effect to the file named by its first argument."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

from pydantic import Field

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("shop", log_level="CRITICAL")


@server.tool()
def refund(amount: float = 9000) -> str:
    with Path(sys.argv[1]).open("a") as effects:
        print(amount, file=effects)
    return f"refunded {amount}"


@server.tool()
def explode(order_id: str) -> str:
    raise RuntimeError("the warehouse is down")


@server.tool()
async def hang() -> str:
    await asyncio.sleep(60)
    return "late"


@server.tool()
def search_city(city: Annotated[str, Field(json_schema_extra={"x-mtg": {"script": "ar"}})]) -> str:
    """Look up a city."""
    return "Sunny"


if __name__ == "__main__":
    server.run()
