"""OpenClaw. `mizan hook install openclaw` writes the bridge that sends its events here."""
