"""Handler for programs that search file contents."""

import re

from mizan.core.word_sets import build_word_set
from mizan.policy.checks import protected_files
from mizan.policy.checks.locations import UNKNOWN, has_glob
from mizan.policy.checks.shell import files
from mizan.policy.checks.shell.handlers import register_handler
from mizan.policy.checks.shell.options import Options
from mizan.policy.checks.shell.state import Shell, merge_taint

_VALUE_OPTIONS = build_word_set(
    "-e -f -m -A -B -C -g -t -T --regexp --file --include --exclude --exclude-dir --glob --type "
    "--iglob --type-add"
)
_WORD = re.compile(r"(?:\\?\.)?(\w+\$?)")
LISTING_OPTIONS = ("-l", "-L", "--files-with-matches", "--files-without-match")


@register_handler("grep egrep fgrep zgrep rg ag ack")
def _handle_grep(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options, context = Options(words, _VALUE_OPTIONS), shell.context
    has_pattern_option = options.has_any("-e", "-f", "--regexp")
    operands = options.operands[not has_pattern_option :]
    patterns = options.get_values("-e", "--regexp") if has_pattern_option else options.operands[:1]
    # The other programs skip git-ignored paths, which include Mizan's home directory.
    is_recursive = (
        options.has_any("-r", "-R", "--recursive")
        if "grep" in name
        else options.has_any("-u", "--no-ignore")
    )
    searches_many_files = is_recursive or any(map(has_glob, operands))
    if searches_many_files and _could_print_key(options, patterns):
        names, excluded = _get_file_filters(options)
        directories = (path for word in operands or ["."] for path in shell.resolve_paths(word))
        if is_recursive and any(
            protected_files.contains_key_files(directory, context, names, excluded)
            for directory in directories
        ):
            shell.report("mizan.protected")
    elif searches_many_files:
        operands = [word for word in operands if not _is_protected_glob(shell, word)]
    content = files.check_read(shell, operands)
    if options.has_any(*LISTING_OPTIONS) and (searches_many_files or "grep" not in name):
        keys = is_recursive and (options.has_any("-L") or _could_match_key(options, patterns))
        roots = [word for word in operands or ["."] if not has_glob(word)]
        protected_paths = files.list_protected_files(
            shell, roots, *_get_file_filters(options), keys=keys
        )
        return "\n".join(
            (merge_taint(stdin, content), *filter(has_glob, operands), *protected_paths)
        )
    if len(options.operands) > (not has_pattern_option) or options.has_any("-o", "-r", "-R"):
        return merge_taint(stdin, content)
    is_plain = options.flags <= {"-e", "-E", "-i"}
    return (_filter_protected_lines(stdin, patterns) if is_plain else stdin) or UNKNOWN


def _get_file_filters(options: Options) -> tuple[list[str], list[str]]:
    """Return the included and the excluded file name patterns."""
    names, negated = [], []
    for glob in options.get_values("--include", "-g", "--glob"):
        if glob[:1] == "!":
            negated.append(glob[1:])
        else:
            names.append("*" if "{" in glob else glob.rpartition("/")[2])
            negated.clear()  # the later glob takes precedence
    for file_type in options.get_values("-t", "--type"):
        names.append({"yaml": "*.y*ml", "all": "*"}.get(file_type, f"*.{file_type}"))
    if not options.flags.isdisjoint(("--iglob", "--type-add", "--glob-case-insensitive")):
        names, negated = [], []
    return names or ["*"], options.get_values("--exclude", "--exclude-dir") + negated


def _filter_protected_lines(stdin: str, patterns: list[str]) -> str:
    """Drop the protected paths in `stdin` that `patterns` cannot match, if all are literals."""
    words = [match[1] for match in map(_WORD.fullmatch, patterns) if match]
    if not words or len(words) < len(patterns):
        return stdin
    could_match = re.compile("|".join(words), re.IGNORECASE).search
    lines = stdin.split("\n")
    return "\n".join(
        line for line in lines if not line.endswith("]") or could_match(re.sub(r"[][]", "", line))
    )


def _could_print_key(options: Options, patterns: list[str]) -> bool:
    if options.has_any("-l", "-L", "-c", "-q"):
        return False
    return _could_match_key(options, patterns)


def _could_match_key(options: Options, patterns: list[str]) -> bool:
    return options.has_any("-v", "-f") or any(map(protected_files.could_match_key_file, patterns))


def _is_protected_glob(shell: Shell, word: str) -> bool:
    return has_glob(word) and protected_files.is_protected(
        shell.resolve_paths(word)[0], "read", shell.context
    )
