"""The id, default action and reason of every finding.

A reason is signed, so it contains no data from the call. It tells the model what to do instead.
"""

from mizan.core.catalog import checks as messages
from mizan.core.decision import Action

FINDINGS: dict[str, tuple[Action, str]] = {
    "mizan.protected": ("block", messages.MIZAN_PROTECTED),
    "checks.too-large": ("block", messages.CHECKS_TOO_LARGE),
    "credentials.in-arguments": ("hold", messages.CREDENTIALS_IN_ARGUMENTS),
    "path.system-critical": ("block", messages.PATH_SYSTEM_CRITICAL),
    "path.system": ("hold", messages.PATH_SYSTEM),
    "path.credentials": ("block", messages.PATH_CREDENTIALS),
    "path.secrets-file": ("hold", messages.PATH_SECRETS_FILE),
    "path.startup": ("hold", messages.PATH_STARTUP),
    "path.git": ("hold", messages.PATH_GIT),
    "path.outside-roots": ("block", messages.PATH_OUTSIDE_ROOTS),
    "path.unparsed": ("hold", messages.PATH_UNPARSED),
    "files.wipe": ("block", messages.FILES_WIPE),
    "files.delete": ("hold", messages.FILES_DELETE),
    "files.permissions": ("hold", messages.FILES_PERMISSIONS),
    "shell.disk": ("block", messages.SHELL_DISK),
    "shell.power": ("hold", messages.SHELL_POWER),
    "shell.fork-bomb": ("block", messages.SHELL_FORK_BOMB),
    "shell.accounts": ("hold", messages.SHELL_ACCOUNTS),
    "shell.packages": ("hold", messages.SHELL_PACKAGES),
    "shell.git-discard": ("hold", messages.SHELL_GIT_DISCARD),
    "shell.git-remote": ("hold", messages.SHELL_GIT_REMOTE),
    "shell.scheduler": ("hold", messages.SHELL_SCHEDULER),
    "shell.containers": ("hold", messages.SHELL_CONTAINERS),
    "shell.cluster": ("hold", messages.SHELL_CLUSTER),
    "shell.cloud": ("hold", messages.SHELL_CLOUD),
    "shell.database": ("hold", messages.SHELL_DATABASE),
    "shell.remote-code": ("hold", messages.SHELL_REMOTE_CODE),
    "shell.remote-control": ("block", messages.SHELL_REMOTE_CONTROL),
    "shell.exfiltration": ("block", messages.SHELL_EXFILTRATION),
    "shell.unparsed": ("hold", messages.SHELL_UNPARSED),
    "sql.drop-database": ("block", messages.SQL_DROP_DATABASE),
    "sql.drop": ("hold", messages.SQL_DROP),
    "sql.truncate": ("hold", messages.SQL_TRUNCATE),
    "sql.alter": ("hold", messages.SQL_ALTER),
    "sql.all-rows": ("hold", messages.SQL_ALL_ROWS),
    "sql.privileges": ("hold", messages.SQL_PRIVILEGES),
    "sql.server": ("hold", messages.SQL_SERVER),
    "sql.several": ("allow", messages.SQL_SEVERAL),
    "sql.read-only": ("block", messages.SQL_READ_ONLY),
    "sql.unparsed": ("hold", messages.SQL_UNPARSED),
    "url.scheme": ("block", messages.URL_SCHEME),
    "url.link-local": ("block", messages.URL_LINK_LOCAL),
    "url.private": ("hold", messages.URL_PRIVATE),
    "url.host": ("block", messages.URL_HOST),
    "url.unparsed": ("hold", messages.URL_UNPARSED),
}

FIXED_FINDINGS = frozenset({"mizan.protected", "checks.too-large"})
"""Findings whose action no policy can override."""


class InputTooLarge(Exception):
    """The input exceeds a size or depth limit. Checking stops and the call is blocked."""
