"""For any input, a check returns a finding or none, and never raises."""

from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

TEST_DIRECTORY = Path(__file__).parent
fuzz_settings = settings(
    max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def build_token_strategy(name):
    words = sorted(set((TEST_DIRECTORY / name).read_text().replace("⏎", " ").split()))
    tokens = st.sampled_from(words) | st.sampled_from([*"\n;|&'\"`()\\-", "", "\ud800", "\0"])
    return st.lists(tokens, max_size=8)


def is_valid_outcome(finding):
    return finding is None or finding.partition(".")[0].isalpha()


@fuzz_settings
@given(build_token_strategy("shell.txt"))
def test_shell(get_finding, words):
    assert is_valid_outcome(get_finding("Bash", command=" ".join(words)))
    assert is_valid_outcome(get_finding("PowerShell", command=" ".join(words)))
    assert is_valid_outcome(get_finding("Bash", command=words))


@fuzz_settings
@given(build_token_strategy("sql.txt"))
def test_sql(get_finding, words):
    assert is_valid_outcome(get_finding("execute_sql", query=" ".join(words)))


@fuzz_settings
@given(build_token_strategy("urls.txt"), st.text(max_size=6))
def test_urls_and_paths(get_finding, words, text):
    assert is_valid_outcome(get_finding("fetch", url=text.join(words)))
    assert is_valid_outcome(get_finding("write_file", path=text.join(words)))


def test_lone_surrogate_after_symlink(get_finding):
    Path("link").symlink_to(".")
    assert get_finding("write_file", path="link/\ud800") is None
    assert get_finding("write_file", path="link/\ud800/../mizan.yaml") == "mizan.protected"
