"""The MCP gateway. It relays raw JSON-RPC, so it needs no SDK for either protocol generation.

A `Connection` leads to a server: a subprocess, an HTTP endpoint, or one of Mizan's own. A frontend
serves a connection to clients over stdio or HTTP. `Relay` is a connection that wraps another and
guards its tool calls.
"""
