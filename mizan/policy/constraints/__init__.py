"""`x-mtg`: language constraints on a tool's text arguments.

Reading constraints is cheap. The modules that check them, and their models, load on first use.
"""
