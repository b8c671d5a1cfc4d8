"""Expands and resolves a raw path into the absolute paths that it can refer to."""

import os
import posixpath
import re
import stat
from fnmatch import fnmatchcase

from mizan.core import limits
from mizan.policy.checks.context import Context
from mizan.policy.checks.findings import InputTooLarge

UNKNOWN = "\ue000"
"""Placeholder for text that is known only at run time."""

_HOME_VARIABLE = re.compile(
    r"~(?=/|$)|\$\{?home\}?(?=/|$)|%(?:userprofile|homepath|homedrive%%homepath)%|\$env:userprofile",
    re.IGNORECASE,
)
_OTHER_HOME = re.compile(r"~([\w.-]+)")
_WINDOWS_VARIABLE = re.compile(r"%([\w()]+)%|\$env:([\w()]+)", re.IGNORECASE)
_WINDOWS_DIRECTORIES = {
    "systemroot": "c:/windows",
    "windir": "c:/windows",
    "systemdrive": "c:",
    "programfiles": "c:/program files",
    "programfiles(x86)": "c:/program files (x86)",
    "programdata": "c:/programdata",
    "appdata": "c:/users/user/appdata/roaming",
    "localappdata": "c:/users/user/appdata/local",
    "temp": "c:/temp",
    "tmp": "c:/temp",
}
# A device or long-path prefix, an administrative share, or a drive as WSL or Cygwin mounts it.
_DRIVE = re.compile(
    r"(?://[?.]/)?([a-z]):|//(?:\?/unc/)?[^/]+/([a-z])\$|/(?:mnt|cygdrive)/([a-z])(?=/|$)",
    re.IGNORECASE,
)
_DROPPED_BY_WINDOWS = re.compile(r"(?<=[^./ ])[. ]++(?=/|$)|(?<=[^/]{2}):[^/]{0,255}+$")
_ALIASED_ROOT = re.compile(r"^(?:/private(?=/(?:etc|var|tmp)(?:/|$))|(?:/proc/[^/]+/root)+(?=/|$))")
_LONE_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_GLOB = re.compile(r"[*?\[]")


def expand_path(raw_path: str, context: Context) -> str:
    """Convert separators to `/`, and expand the home directory and Windows directory variables."""
    if len(raw_path) > limits.PATH_CHARS:
        raise InputTooLarge
    path = raw_path.replace("\\", "/")
    if not path.isascii():
        path = _LONE_SURROGATE.sub("\ufffd", path)  # as Node.js does; os.lstat would reject it
    if path[:1] in "~$%":
        if match := _HOME_VARIABLE.match(path):
            path = context.user_home + path[match.end() :]
        elif match := _OTHER_HOME.match(path):
            path = ("/root" if match[1] == "root" else f"/home/{match[1]}") + path[match.end() :]
        elif match := _WINDOWS_VARIABLE.match(path):
            path = (
                _WINDOWS_DIRECTORIES.get((match[1] or match[2]).lower(), match[0])
                + path[match.end() :]
            )
    if (path[1:2] == ":" or path[:1] == "/") and (match := _DRIVE.match(path)):
        rest = posixpath.normpath(
            "/" + _DROPPED_BY_WINDOWS.sub("", path[match.end() :]).lstrip("/")
        )
        return f"/{match[match.lastindex or 1]}:{rest.rstrip('/')}"
    if raw_path.startswith("\\"):  # from the root of the current drive
        return expand_path(path[3:] if path.startswith("//./") else f"c:{path}", context)
    return path


def make_absolute(raw_path: str, directory: str, context: Context) -> str:
    """Return an absolute path, unnormalized: `..` after a symlink is relative to its target."""
    path = expand_path(raw_path, context)
    return path if path.startswith(("/", UNKNOWN)) else f"{directory}/{path}"


def resolve_path(path: str, context: Context, *, follow_last: bool = True) -> list[str]:
    """Return the normalized `path` and, if it contains a symlink, also its resolved form."""
    if path.startswith(UNKNOWN):
        return [path.lower()]
    normalized = "/" + posixpath.normpath(path).lstrip("/")
    candidates = [_normalize_path(normalized)]
    if not normalized.startswith(("/dev/", "/proc/self/fd")) and _has_symlink(
        path, context, follow_last
    ):
        directory, name = posixpath.split(path)
        resolved = (
            os.path.realpath(path) if follow_last else f"{os.path.realpath(directory)}/{name}"
        )
        candidates.append(_normalize_path(posixpath.normpath(resolved)))
    return candidates


def _normalize_path(path: str) -> str:
    # Lower case, because macOS and Windows ignore it.
    return (_ALIASED_ROOT.sub("", path) or "/" if path.startswith("/pr") else path).lower()


def _has_symlink(path: str, context: Context, follow_last: bool) -> bool:
    """Much faster than `realpath`: starts at the workspace and stops at a missing component."""
    end = len(context.workspace) if is_inside(path, context.workspace) else 0
    while end < len(path):
        if (end := path.find("/", end + 1)) < 0:
            if not follow_last:
                return False
            end = len(path)
        try:
            if stat.S_ISLNK(os.lstat(path[:end]).st_mode):
                return True
        except OSError:
            return "/.." in path[end:]
        except ValueError:
            return False
    return False


def is_inside(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or is below it."""
    return path.startswith(directory) and (
        directory == "/" or path[len(directory) : len(directory) + 1] in "/"
    )


def has_glob(path: str) -> bool:
    return _GLOB.search(path) is not None


def matches_glob(name: str, pattern: str) -> bool:
    # An unclosed bracket is a literal, and many of them make fnmatch take quadratic time.
    unclosed_count = pattern.count("[", pattern.rfind("]") + 1)
    return unclosed_count <= name.count("[") and fnmatchcase(name, pattern)


def glob_overlaps_path(pattern: str, path: str) -> bool:
    """Return whether the glob `pattern` could match `path`, an ancestor or a descendant."""
    # As in a shell, a wildcard does not match a leading dot.
    return all(
        matches_glob(name, part) and (part.startswith(".") or not name.startswith("."))
        for part, name in zip(pattern.rstrip("/").split("/"), path.split("/"), strict=False)
    )
