"""Measures Mizan's overhead per conversation turn, for each interface and load.

Each interface's module has `create_runners(load, directory)`, a context manager that yields two
functions that run a Turn: one unguarded, and one with the policy and home in `directory`.
"""
