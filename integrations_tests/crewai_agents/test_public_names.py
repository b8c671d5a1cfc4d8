from pathlib import Path

from tests.public_names import assert_unchanged, describe_module


def test_public_names_are_unchanged():
    snapshot = Path(__file__).with_name("public_names.txt")
    assert_unchanged(snapshot, describe_module("mizan.adapters.crewai"))
