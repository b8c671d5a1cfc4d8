"""Handler for the effects of git that option patterns cannot detect."""

from os.path import isdir

from mizan.core.word_sets import build_word_set
from mizan.policy.checks.locations import UNKNOWN, has_glob
from mizan.policy.checks.patches import list_patched_files
from mizan.policy.checks.shell import files, grep, network
from mizan.policy.checks.shell.handlers import register_handler
from mizan.policy.checks.shell.options import Options
from mizan.policy.checks.shell.state import Shell, merge_taint

_VALUE_OPTIONS = build_word_set("-C -c -m -b -B -s --source")
_REMOTE_SUBCOMMANDS = build_word_set("clone fetch pull push remote ls-remote submodule")


@register_handler("git")
def _handle_git(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options = Options(words, _VALUE_OPTIONS)
    subcommand, *operands = options.operands or [UNKNOWN]
    if subcommand in ("apply", "am"):
        for text in (stdin, *map(shell.get_content, operands)):
            for path in list_patched_files(text):
                files.check_modification(shell, path)
    elif subcommand in _REMOTE_SUBCOMMANDS and shell.context.settings.hosts:
        # After the first operand, `a:b` is a refspec and not a remote.
        for word in [
            *operands[:1],
            *(word for word in operands[1:] if "://" in word or "@" in word),
        ]:
            network.check_remote_operand(shell, word)
    elif subcommand == "restore" and (
        options.has_any("-W", "--worktree") or not options.has_any("-S", "--staged")
    ):
        _check_discard(shell, operands)
    elif subcommand == "checkout" and "--" in words:
        _check_discard(shell, words[words.index("--") + 1 :])
    elif subcommand == "ls-files" or (
        subcommand == "grep" and options.has_any(*grep.LISTING_OPTIONS, "--name-only")
    ):
        pathspecs = operands[subcommand == "grep" :] or ["*"]
        roots = [pathspec for pathspec in pathspecs if not has_glob(pathspec)]
        protected_files = files.list_protected_files(shell, roots, keys=False)
        protected_files += files.list_protected_files(
            shell, ["."], list(filter(has_glob, pathspecs)), keys=False
        )
        return "\n".join((merge_taint(stdin, *words), *protected_files))
    return merge_taint(stdin, *words)


def _check_discard(shell: Shell, pathspecs: list[str]) -> None:
    """Reverting one file is routine, but a directory may contain someone else's changes."""
    if any(word.endswith("/") or isdir(shell.get_absolute_path(word)) for word in pathspecs):  # noqa: PTH112
        shell.report("shell.git-discard")
