"""Checks of requests, answers and tool descriptors, and their receipts."""
