"""The store: the log of receipts, their encrypted payloads, and the intents of running calls."""
