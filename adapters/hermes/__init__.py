"""Hermes Agent. `mizan hook install hermes` writes the plugin that loads this."""
