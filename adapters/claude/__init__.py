"""Claude Code, guarded through its hooks. See docs/claude-code.md."""
