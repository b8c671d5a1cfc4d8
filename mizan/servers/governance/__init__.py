"""An MCP server for agents that request authorization for each step and report its outcome."""
