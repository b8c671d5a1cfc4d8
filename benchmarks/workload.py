"""The inputs shared by Mizan and its peers."""

SECRET = "a secret for benchmarks only"
SEED = "42" * 32
ARGS = {"query": "open orders", "limit": 10}


def build_table(row_count, **extra_fields):
    """A row takes about 49 bytes as JSON."""
    row = {"open": True, **extra_fields}
    return {
        "rows": [{"id": 10_000 + n, "name": f"customer {n:05}", **row} for n in range(row_count)]
    }


SMALL = build_table(4)
LARGE = build_table(2040)
LARGE_WITH_NULLS = build_table(1640, note=None)
