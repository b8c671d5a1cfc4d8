"""The web console and the JSON API: the only interface for users without a terminal."""
