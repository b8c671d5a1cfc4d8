"""Evaluates shell commands by walking their syntax tree, without executing anything."""
