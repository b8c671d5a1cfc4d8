"""Builds receipts, and writes them to the store or a sink."""
