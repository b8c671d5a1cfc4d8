"""An MCP server on stdio that appends each refund to the file in its first argument."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from pydantic import Field

server = MCPServer("shop")


@server.tool()
def refund(amount: float, currency: str = "SAR") -> str:
    with Path(sys.argv[1]).open("a") as refund_log:
        print(amount, file=refund_log)
    return "refunded"


@server.tool()
def credit(amount: float = 9000) -> str:
    return refund(amount)


@server.tool()
def search_city(city: Annotated[str, Field(json_schema_extra={"x-mtg": {"script": "ar"}})]) -> str:
    """Look up a city."""
    return "Sunny"


@server.tool()
def explode(order_id: str) -> str:
    raise RuntimeError("the warehouse is down")


@server.tool()
async def search_forever() -> None:
    await asyncio.Event().wait()


@server.tool()
def search_and_exit() -> None:
    os._exit(0)  # Exit without a response.


if __name__ == "__main__":
    server.run()
