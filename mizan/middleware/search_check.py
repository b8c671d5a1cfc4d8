"""Blocks a host's ripgrep or grep search if it could print the keys in the home directory."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from mizan.core.catalog import adapters as messages
from mizan.core.decision import Decision
from mizan.core.file_names import KEY_FILES
from mizan.engine.call import Call

IGNORE_FILE = ".ignore"
"""In the home directory, this file hides the keys from a search unless its `glob` matches them."""
_BRACE_GROUP = re.compile(r"\{([^{}]*)\}")
_REFUSAL = Decision(
    "block",
    "mizan.protected",
    messages.SEARCH_READS_KEYS,
)


def check_search(
    pattern: object, directory: Path, globs: object, home: Path, *, reads_hidden: bool = True
) -> Decision | None:
    """Return a block if searching `directory` for `pattern` could print a key from `home`."""
    from mizan.policy.checks.protected_files import could_match_key_file

    directory, home = directory.resolve(), home.resolve()
    if not home.is_relative_to(directory):
        return None
    if glob_list := str(globs or "").split():
        reads_key_files = any(map(_glob_could_match_key_file, glob_list))
    elif reads_hidden:
        reads_key_files = not (home / IGNORE_FILE).exists()
    else:
        reads_key_files = not any(
            part.startswith(".") for part in home.relative_to(directory).parts
        )
    return _REFUSAL if reads_key_files and could_match_key_file(str(pattern)) else None


def check_grep(call: Call, home: Path) -> Decision | None:
    """Check a grep call of Claude Code or OpenClaw. Both search hidden directories."""
    directory = Path(str(call.args.get("path") or ".")).expanduser()
    return check_search(call.args.get("pattern"), directory, call.args.get("glob"), home)


def _glob_could_match_key_file(glob: str) -> bool:
    if (match := _BRACE_GROUP.search(glob)) is None:
        alternatives = glob.split(",")
    else:
        alternatives = [glob.replace(match[0], choice, 1) for choice in match[1].split(",")]
    # Unsupported glob syntax counts as a match.
    return any(
        re.search(r"[!{\\^]", alternative) or fnmatchcase(name, alternative.rpartition("/")[2])
        for alternative in alternatives
        for name in KEY_FILES
    )
