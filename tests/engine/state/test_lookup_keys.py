from mizan.engine.state.lookup_keys import derive_lookup_key


def test_encoding_matches_existing_stores():
    parts = ("standing", "é", None)
    assert derive_lookup_key(bytes, parts, 100) == rb"('standing', '\xe9', None)"
    assert len(derive_lookup_key(bytes, parts)) == 20
