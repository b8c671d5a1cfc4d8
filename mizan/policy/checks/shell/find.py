"""Handlers for `find`, `fd` and `xargs`, which run a command on many files."""

from collections.abc import Iterator
from itertools import takewhile

from mizan.core.word_sets import build_word_set
from mizan.policy.checks.locations import UNKNOWN
from mizan.policy.checks.shell import files
from mizan.policy.checks.shell.handlers import register_handler
from mizan.policy.checks.shell.options import Options
from mizan.policy.checks.shell.state import TAINT_MARKERS, Shell, merge_taint

_XARGS_VALUE_OPTIONS = build_word_set(
    "-I -n -P -L -s -d -E -a -j --max-args --max-procs --delimiter --arg-file"
)
_ACTIONS = build_word_set("-exec -execdir -ok -okdir")
_NAME_TESTS = build_word_set("-name -iname -path -ipath -wholename")
_EXCLUDING_OPERATORS = build_word_set("! -not -prune")
_MAX_NAME_PATTERNS = 16


@register_handler("find gfind")
def _handle_find(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    words = [word for word in words if word not in ("-H", "-L", "-P", "-E", "-x")]
    roots = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), words))
    remaining = iter(words[len(roots) :])
    tests: list[str] = []
    commands = []
    for word in remaining:
        if word in _ACTIONS:
            commands.append(list(takewhile(lambda part: part not in (";", "+"), remaining)))
        else:
            tests.append(word)
    names = list(dict.fromkeys(_iter_name_patterns(tests)))
    names = names if len(names) <= _MAX_NAME_PATTERNS else ["*"]
    # Deleting only empty files or directories loses no data.
    only_empty = "-empty" in tests and {"-o", "-or", "!", "-not"}.isdisjoint(tests)
    result_paths = [
        f"{root.rstrip('/')}/{UNKNOWN}/{name}" for root in roots or ["."] for name in names
    ]
    result_paths = [
        path.replace(f"{UNKNOWN}/*", "*") if path.endswith("/*") else path for path in result_paths
    ]
    result_paths += files.list_protected_files(
        shell, roots or ["."], names, _get_excluded_patterns(tests)
    )
    shell.context.consume_budget(sum(map(len, result_paths)))
    if "-delete" in tests and not only_empty:
        for path in result_paths:
            files.check_removal(shell, path, recursive=True)
    outputs = [
        output
        for command in commands
        for output in _evaluate_per_item(shell, command, "{}", result_paths)
    ]
    return merge_taint(*outputs) if commands else "\n".join(result_paths)


def _get_excluded_patterns(tests: list[str]) -> list[str]:
    return [
        tests[index + 1]
        for index, word in enumerate(tests[:-1])
        if word in _NAME_TESTS
        and not _EXCLUDING_OPERATORS.isdisjoint(tests[max(index - 1, 0) : index + 4])
    ]


def _iter_name_patterns(tests: list[str]) -> Iterator[str]:
    """Yield globs that together cover every result, or `*` if `tests` do not restrict names."""
    narrowed, negated = False, False
    last_or = max((index for index, word in enumerate(tests) if word == "-o"), default=-1)
    for index, word in enumerate(tests):
        if word in ("-o", "-or"):
            if not narrowed:
                yield "*"
            narrowed = False
        elif word == "-prune" and index < last_or:
            narrowed = True
        elif word == "-delete" and not narrowed:
            yield "*"
        elif word in ("-name", "-iname") and not negated and index + 1 < len(tests):
            if "-prune" not in tests[index + 2 : index + 3] or index > last_or:
                yield tests[index + 1]
            narrowed = True
        negated = word in ("!", "-not") or (negated and word == "(")
    if not narrowed:
        yield "*"


@register_handler("fd fdfind")
def _handle_fd(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    search_words = list(
        takewhile(lambda word: word not in ("-x", "-X", "--exec", "--exec-batch"), words)
    )
    options = Options(search_words, build_word_set("-e -t -d -E"))
    names = [f"*.{extension}" for extension in options.get_values("-e")] or ["*"]
    result_paths = [f"{root}/{name}" for root in options.operands[1:] or ["."] for name in names]
    _evaluate_per_item(shell, words[len(search_words) + 1 :], "{}", result_paths)
    return "\n".join(result_paths)


@register_handler("xargs parallel")
def _handle_xargs(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options = Options(words, _XARGS_VALUE_OPTIONS, stop_at_operand=True)
    command = list(takewhile(lambda word: word != ":::", options.operands))
    items = options.operands[len(command) + 1 :] or stdin.replace("\0", " ").split() or [UNKNOWN]
    # One unknown line represents any number of files.
    items = [f"{item}*" if TAINT_MARKERS.fullmatch(item) else item for item in items]
    if name == "parallel" and len(command) == 1:
        command = ["sh", "-c", command[0] if "{}" in command[0] else command[0] + " {}"]
    placeholder = (options.get_values("-I") or ["{}"])[0]
    return merge_taint(stdin, *_evaluate_per_item(shell, command, placeholder, items))


def _evaluate_per_item(
    shell: Shell, command: list[str], placeholder: str, items: list[str]
) -> list[str]:
    if not command:
        return []
    size = sum(map(len, command))
    if not placeholder or not any(placeholder in word for word in command):
        return [shell.evaluate_command([*command, *items])]
    shell.context.consume_budget(
        sum(size + len(item) * " ".join(command).count(placeholder) for item in items)
    )
    return [
        shell.evaluate_command([word.replace(placeholder, item) for word in command])
        for item in items
    ]
