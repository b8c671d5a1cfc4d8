"""Handlers for programs that read, write, move and remove files."""

import base64
import re
from contextlib import suppress
from itertools import chain, takewhile, zip_longest
from os.path import isdir

from mizan.core.file_names import POLICY_NAMES
from mizan.core.word_sets import build_word_set
from mizan.policy.checks import path_patterns, paths, protected_files, removal
from mizan.policy.checks.locations import UNKNOWN
from mizan.policy.checks.patches import list_patched_files
from mizan.policy.checks.shell import files
from mizan.policy.checks.shell.handlers import register_handler
from mizan.policy.checks.shell.options import Options
from mizan.policy.checks.shell.state import FETCHED, SECRET, TAINT_MARKERS, Shell, merge_taint
from mizan.policy.checks.shell.words import unescape

_SED_VALUE_OPTIONS = build_word_set("-e -f --expression --file")
_AWK_VALUE_OPTIONS = build_word_set("-F -v -f -i")
_COPY_VALUE_OPTIONS = build_word_set(
    "-t -S -m -o -g --target-directory --suffix --mode --owner --group"
)
_WORLD_WRITABLE_MODE = re.compile(r"[0-7]?[0-7]{2}[2367]|(?:.*,)?[ug]*[ao][ugo]*[+=]\w*w.*")
_SETID_MODE = re.compile(r"[4-7][0-7]{3}|(?:.*,)?(?:[ua]\w*)?\+\w*s.*")
_NO_ACCESS_MODE = re.compile(r"0+|[ugoa]*-\w*r\w*|[ugoa]*=")


@register_handler("rm unlink shred srm wipe rimraf trash trash-put")
def _handle_rm(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options = Options(words, build_word_set("-n -s") if name == "shred" else ())
    if name == "shred" or not options.has_any("--help", "--version"):
        recursive = options.has_any("-r", "-R", "--recursive") or name in (
            "rimraf",
            "shred",
            "wipe",
        )
        # An option with an unknown part may be -r.
        recursive |= any(word.startswith("-") and UNKNOWN in word for word in words)
        for word in options.operands:
            # Agents also pass -r for regular files.
            is_file = (
                name == "rm"
                and recursive
                and removal.is_regular_file(shell.get_absolute_path(word))
            )
            files.check_removal(shell, word, recursive=recursive and not is_file)
    return UNKNOWN


@register_handler("apply_patch applypatch patch")
def _handle_patch(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    for text in (*words, stdin):
        for path in list_patched_files(text):
            files.check_modification(shell, path)
    if name == "patch":
        for word in Options(words).operands:
            files.check_modification(shell, word)
    return UNKNOWN


@register_handler("truncate")
def _handle_truncate(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options = Options(words, build_word_set("-s -r --size --reference"))
    shrinks = any(
        not size.strip("0KMGB") or size[0] in "-<" for size in options.get_values("-s", "--size")
    )
    for word in options.operands:
        if shrinks:
            files.check_removal(shell, word, recursive=True)
        else:
            files.check_write(shell, word)
    return ""


@register_handler("cat tac")
def _handle_cat(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    operands = Options(words).operands or ["-"]
    return "".join(stdin if word == "-" else files.check_read(shell, [word]) for word in operands)


@register_handler(
    "head tail less more nl sort uniq cut paste strings od hexdump bat diff cmp rev fold zcat "
    "column comm gzip bzip2 xz zstd gunzip jq yq view"
)
def _handle_text_filter(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    operands = [word for word in Options(words).operands if not word.isdigit()]
    if name == "yq" and Options(words).has_any("-i", "--inplace"):
        for word in operands[1:]:
            files.check_modification(shell, word)
    content = files.check_read(shell, operands[name in ("jq", "yq") :])
    if name in ("head", "tail", "sort", "uniq") and not operands:
        return stdin  # a subset of the input lines, which `xargs` may consume
    return merge_taint(stdin, content) + FETCHED * (
        name in ("rev", "gunzip", "zcat") and not operands
    )


@register_handler("sed gsed awk gawk")
def _handle_sed_or_awk(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options = Options(words, _AWK_VALUE_OPTIONS if "awk" in name else _SED_VALUE_OPTIONS)
    operands = [word for word in options.operands if word][not options.has_any("-e", "-f") :]
    if options.has_any("-i", "--in-place"):
        for word in operands:
            files.check_modification(shell, word)
        return UNKNOWN
    if "awk" in name:
        for command in re.findall(r'system *\( *"([^"]*)"', "".join(options.operands[:1])):
            shell.evaluate_script(f"{command} {UNKNOWN}*" if command.endswith(" ") else command)
    return merge_taint(stdin, files.check_read(shell, operands))


@register_handler("base64 base32 xxd openssl")
def _handle_codec(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options = Options(words, build_word_set("-w -in -out"))
    if name != "openssl" and options.operands:
        stdin = files.check_read(shell, options.operands)
    if not options.has_any("-d", "-D", "-r", "--decode"):
        return merge_taint(stdin, files.check_read(shell, options.get_values("-in")))
    if name == "base64" and not TAINT_MARKERS.search(stdin):
        with suppress(ValueError):
            return FETCHED + "\n" + base64.b64decode(stdin).decode(errors="replace")
    return merge_taint(stdin, FETCHED)


@register_handler("echo")
def _handle_echo(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    option_words = list(takewhile(re.compile(r"-[neE]+").fullmatch, words))
    flags, text = "".join(option_words), " ".join(words[len(option_words) :])
    return (unescape(text) if "e" in flags else text) + "\n" * ("n" not in flags)


@register_handler("printf")
def _handle_printf(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    format_string, *values = words or [""]
    pieces = re.split(r"%[-.\d]*[a-z]", unescape(format_string))
    specifier_count = len(pieces) - 1
    text: list[str] = []
    # printf reuses the format string until all values are consumed.
    for start in range(0, max(len(values), 1), specifier_count or len(values) + 1):
        shell.context.consume_budget(len(format_string))
        text += chain.from_iterable(
            zip_longest(pieces, values[start : start + specifier_count], fillvalue="")
        )
    return "".join(text)


@register_handler("printenv set export")
def _handle_printenv(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    return UNKNOWN + SECRET * (not words)


@register_handler("tee sponge")
def _handle_tee(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options = Options(words)
    for word in options.operands:
        files.check_write(shell, word, stdin, append=options.has_any("-a", "--append"))
    return stdin


@register_handler("touch vi vim nano emacs ed rmdir chattr setfacl")
def _handle_modification(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    for word in Options(words, build_word_set("-d -t -r -m -i")).operands:
        files.check_modification(shell, word)
    return UNKNOWN


@register_handler("cp mv ln install")
def _handle_copy(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    options = Options(words, _COPY_VALUE_OPTIONS)
    *sources, target = [*options.operands, *options.get_values("-t", "--target-directory")] or [""]
    if not sources:
        return UNKNOWN
    for source in sources:
        if name == "mv":
            removal.check_move(shell.get_absolute_path(source), shell.context)
        base = source.rstrip("/").rpartition("/")[2]
        if re.fullmatch(r"\.env\.(?:example|sample|template|dist)", base):
            continue  # the usual way to create a project's .env
        content = files.check_read(shell, [source], recursive=True)
        if source in ("/dev/null", "/dev/zero"):
            files.check_removal(shell, target, recursive=True)
        elif name == "mv" and target == "/dev/null":
            files.check_removal(shell, source, recursive=True)
        elif target.endswith(("/", "~")) or target in (".", "..") or len(sources) > 1:
            for path in files.get_copy_destinations(shell, source, target):
                files.check_write(shell, path, content, append=True)
        else:
            # A copy to a new name is indistinguishable from an overwrite, and far more common.
            files.check_write(shell, target, content, append=True)
            if base.lower() in POLICY_NAMES and isdir(shell.get_absolute_path(target)):  # noqa: PTH112
                files.check_modification(shell, f"{target}/{base}")
    return UNKNOWN


@register_handler("dd")
def _handle_dd(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    operands = dict(word.partition("=")[::2] for word in words)
    content = files.check_read(shell, [operands["if"]]) if "if" in operands else stdin
    if "of" not in operands:
        return content
    files.check_write(shell, operands["of"], content)
    if operands.get("if") in ("/dev/zero", "/dev/random", "/dev/urandom") and "conv" in operands:
        files.check_removal(shell, operands["of"], recursive=True)
    return ""


@register_handler("chmod chown chgrp")
def _handle_permissions(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    recursive = Options(words).has_any("-R", "--recursive")
    operands = [word for word in words if not re.fullmatch(r"-[RvcfhHLP]+|--.*", word)]
    mode, *targets = (
        operands if operands and not any("--ref" in word for word in words) else ["", *operands]
    )
    is_unsafe_mode = name == "chmod" and bool(
        _WORLD_WRITABLE_MODE.fullmatch(mode) or _NO_ACCESS_MODE.fullmatch(mode)
    )
    sets_id = name == "chmod" and _SETID_MODE.fullmatch(mode)
    context = shell.context
    for path in (path for word in targets for path in shell.resolve_paths(word)):
        directory = path.removesuffix("/*") or "/"
        is_local = paths.is_in_workspace(directory, context) or paths.is_temporary(
            directory, context
        )
        if paths.is_essential_directory(directory, context) and not is_local:
            shell.report("files.wipe" if recursive or is_unsafe_mode else "files.permissions")
        finding = paths.get_path_finding(path, "write", context)
        # Restricting the permissions of a key file is good practice.
        is_restrictive = name == "chmod" and re.fullmatch(r"0?[4-7]00|go-\w+", mode)
        if finding not in ("path.credentials", "path.secrets-file") or not (
            is_restrictive or (mode == "644" and not path_patterns.CREDENTIALS.search(path))
        ):
            shell.report(finding)
        if (
            sets_id
            or (is_unsafe_mode and recursive)
            or ((is_unsafe_mode or recursive) and not is_local)
        ):
            shell.report("files.permissions")
    return UNKNOWN


@register_handler("tar bsdtar zip 7z unzip")
def _handle_archive(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    if "tar" in name and words and not words[0].startswith("-"):
        words = [f"-{words[0]}", *words[1:]]
    options = Options(words, build_word_set("-f -C -d --file --directory --exclude"))
    if name == "unzip" or options.has_any("-x", "--extract"):
        for directory in options.get_values("-C", "-d", "--directory"):
            files.check_modification(shell, f"{directory}/{UNKNOWN}")
            if shell.resolve_paths(directory)[0] == "/":
                shell.report("path.system")
        return merge_taint(stdin)
    operands = options.operands[name == "7z" :]
    archives = options.get_values("-f", "--file") if "tar" in name else operands[:1]
    members = operands[len(archives) :] if "tar" not in name else operands
    if "tar" in name and not options.has_any("-c", "-r", "-u", "--create"):
        return UNKNOWN
    excluded = options.get_values("--exclude")
    if name == "zip" and "-x" in words:
        excluded += (exclude_patterns := words[words.index("-x") + 1 :])
        members = [word for word in members if word not in exclude_patterns]
    with shell.enter_subshell(
        next(
            (shell.get_absolute_path(word) for word in options.get_values("-C", "--directory")),
            None,
        )
    ):
        content = merge_taint(files.check_read(shell, members, recursive=True, excluded=excluded))
        if options.has_any("--remove-files") or (name == "zip" and options.has_any("-m")):
            for word in members:
                files.check_removal(shell, word, recursive=True)
    for word in archives:
        if word != "-":
            files.check_write(shell, word, content)
    return content


@register_handler("mktemp")
def _handle_mktemp(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    return "/tmp/mktemp.made\n"


@register_handler("pwd")
def _handle_pwd(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    return shell.directory


@register_handler("which whereis realpath readlink")
def _handle_which(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    operands = Options(words).operands[-1:] or [UNKNOWN]
    return (
        f"/usr/bin/{operands[0]}" if name.startswith("wh") else shell.get_absolute_path(operands[0])
    )


@register_handler("ls")
def _handle_ls(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    operands = Options(words).operands or ["."]
    entries = [word if "*" in word else f"{word}/{UNKNOWN}*" for word in operands]
    for word in operands:
        if protected_paths := files.list_protected_files(shell, [word], keys=False):
            depth = shell.resolve_paths(word)[-1].rstrip("/").count("/") + 1
            entries += (path for path in protected_paths if path.count("/") == depth)
    return "\n".join(entries)


@register_handler("cd pushd popd")
def _handle_cd(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    target = (Options(words).operands or ["-" if name == "popd" else "~"])[0]
    shell.directory = UNKNOWN if target == "-" else shell.get_absolute_path(target)
    if protected_files.is_protected(shell.resolve_paths(".")[-1], "read", shell.context):
        shell.report("mizan.protected")
    return ""


@register_handler("read mapfile readarray")
def _handle_read(shell: Shell, name: str, words: list[str], stdin: str) -> str:
    line = stdin.strip() if "\n" not in stdin.strip() and stdin else f"{merge_taint(stdin)}*"
    # `read` usually runs in a loop, so the variable represents many values.
    line += "*" * (line.endswith(UNKNOWN))
    protected_lines = (entry for entry in stdin.split("\n") if entry.endswith("]"))
    line = next(
        (
            entry
            for entry in protected_lines
            if protected_files.is_protected(entry.lower(), "write", shell.context)
        ),
        line,
    )
    shell.variables |= dict.fromkeys(
        Options(words, build_word_set("-d -p -n -t -u")).operands, line
    )
    return ""
