"""Checks SQL in each common dialect that could parse it differently."""
