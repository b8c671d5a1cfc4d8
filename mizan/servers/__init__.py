"""The MCP gateway, the governance server and the web console."""
