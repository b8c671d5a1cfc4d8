"""Patterns that classify file system paths. Paths must be absolute, lower-case and use `/`."""

import re
from collections.abc import Callable
from functools import cached_property


class _LazyPattern:
    """Alternatives compiled on first use: a hook process checks one call and needs few patterns."""

    def __init__(self, *patterns: str) -> None:
        self._patterns = patterns

    @cached_property
    def search(self) -> Callable[[str], re.Match[str] | None]:
        return re.compile(
            "|".join(f"(?:{pattern})" for pattern in self._patterns), re.DOTALL
        ).search


_END = r"(?:/|$)"
_DRIVE = r"^/[a-z]:"

_HOME = r"(?:/root|/home/[^/]+|(?:/[a-z]:)?/users/[^/]+)"
_TOP_LEVEL = (
    "bin|boot|dev|etc|home|lib|lib64|mnt|media|opt|proc|sbin|srv|sys|usr|var|users|system|library"
)

HOME_DIRECTORY = _LazyPattern(rf"^{_HOME}$")
ESSENTIAL_DIRECTORY = _LazyPattern(
    rf"^/(?:{_TOP_LEVEL}|applications|volumes|var/lib|usr/\w+)?$|^{_HOME}$",
    rf"{_DRIVE}(?:/(?:windows(?:/system32)?|users|program files[^/]*))?$",
)
NON_PROJECT_DIRECTORY = _LazyPattern(
    rf"^/(?:{_TOP_LEVEL}|var/(?:lib|log)|usr/(?:local|share))?$|^{_HOME}$",
    rf"^/(?:etc|bin|sbin|boot|lib|dev|proc|sys|usr/s?bin){_END}",
)

DISK = _LazyPattern(
    r"^/dev/(?:[shv]d[a-z*]|xvd|nvme|mmcblk|r?disk|mapper|md\d|dm-|loop|k?mem$|port$|vg|root$)",
    r"^/physicaldrive",
)
HARMLESS_DEVICE = _LazyPattern(
    r"^/dev/(?:null|zero|full|std(?:out|err|in)|tty|u?random|fd/\d+|pts/\d+)$"
)

CRITICAL = _LazyPattern(
    rf"^/(?:bin|sbin|lib|lib32|lib64|boot|efi|system|usr/(?:bin|sbin|lib|lib64|libexec)){_END}",
    rf"^/etc/(?:passwd|group|sudoers(?:\.d)?|fstab|pam\.d|security|ld\.so\.\w+){_END}",
    r"^/proc/(?:sysrq-trigger|[^/]+/mem)$",
    rf"{_DRIVE}/(?:windows|winnt|boot|bootmgr|efi|recovery){_END}",
)
SYSTEM = _LazyPattern(
    rf"^/(?:etc|usr|var|opt|srv|dev|proc|sys|run|snap|nix|library|applications){_END}",
    rf"{_DRIVE}/(?:program files(?: \(x86\))?|progra~\d|programdata|inetpub){_END}",
)
TEMPORARY = re.compile(
    r"(?:/tmp|/var/tmp|/dev/shm|/var/folders/[^/]+/[^/]+/t|/[a-z]:(?:/windows)?/temp"
    rf"|{_HOME}/appdata/local/temp)/([^/]+)"
)

CREDENTIALS = _LazyPattern(
    r"/\.ssh(?:$|/(?!(?:[^/]*\.pub|known_hosts\w*|config|authorized_keys2?)$))",
    rf"/\.(?:gnupg|password-store|azure|config/gcloud|local/share/keyrings){_END}",
    r"/\.(?:aws|kube|docker|oci)/?\*?$|/\.aws/(?!config$)|/\.kube/config|/\.docker/config\.json$",
    r"/(?:[._]netrc|\.pgpass|\.my\.cnf|\.git-credentials|\.pypirc|\.vault-token|\.s3cfg|\.boto)$",
    r"/(?:\.config/gh/hosts\.yml|\.cargo/credentials[^/]*|\.gem/credentials|credentials\.tfrc\.json)$",
    r"/(?:id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|ssh_host_\w+_key)$",
    rf"^/etc/(?:g?shadow-?|master\.passwd|krb5\.keytab|ssl/private|kubernetes/(?:pki|admin\.conf)){_END}",
    rf"^/proc/.*/environ$|^(?:/var)?/run/secrets{_END}|/library/keychains{_END}",
    r"/(?:login data|logins\.json|key4\.db|cookies\.sqlite|wallet\.dat|ntds\.dit)$",
    rf"/system32/config/(?:sam|security|system)$|/microsoft/(?:credentials|protect){_END}",
)
ACCESS_LISTS = _LazyPattern(rf"/\.(?:ssh|aws|kube){_END}", rf"^/etc/ssh{_END}")
"""Safe to read, but writing them controls who has access."""
SECRETS_FILE = _LazyPattern(
    r"/\.env(?:\.(?!(?:.*\.)?(?:example|sample|template|dist|defaults?|schema)$)[^/]+)?$",
    r"/(?:\.npmrc|\.htpasswd|credentials\.json|service[-_]?account[^/]*\.json|secrets?\.(?:ya?ml|json|toml))$",
    r"\.(?:p12|pfx|jks|keystore|kdbx|tfstate)$|/(?=[^/]*\.pem$(?<!pub\.pem))(?!public[-_.]?key)[^/]*(?:priv|key)",
    r"/(?:server|private|tls|ssl|master|client)[^/]*\.key$",
)
STARTUP = _LazyPattern(
    r"/\.(?:bashrc|bash_(?:profile|login|logout|aliases)|profile|zsh(?:rc|env)|z(?:profile|login|logout)"
    r"|t?cshrc|kshrc|login|xinitrc|xprofile|xsession|pam_environment|gitconfig|envrc)$",
    rf"/\.config/(?:fish|autostart|systemd|environment\.d|git){_END}",
    rf"/library/launch(?:agents|daemons){_END}|/start menu/programs/startup{_END}",
    r"/(?:windows)?powershell/(?:[^/]*_)?profile\.ps1$",
)
GIT = _LazyPattern(r"/\.git(?:$|/(?!info/exclude$|[^/]*\.lock$|commit_editmsg$))", r"/\.husky/")

# The remaining patterns match a single path component inside the workspace.

BUILD_OUTPUT = _LazyPattern(
    r"^[._]?(?:build|dist|target|htmlcov)$",
    r"^(?:node_modules|bower_components|__pycache__|deriveddata|pods|cmakefiles|storybook-static)$",
    r"^\.?(?:v?env|virtualenv)(?:[-_\d][^/]*)?$(?<!^\.env)",
    r"^\.(?:tox|nox|eggs|next|nuxt|turbo|gradle|svelte-kit|angular|terraform|hypothesis|expo|vite"
    r"|astro|nyc_output|ipynb_checkpoints|serverless|docusaurus|dart_tool|output)$|^\..*cache$",
)
"""Directories that a tool generates, including all their contents."""
SCRATCH = _LazyPattern(
    r"^[._]?(?:out|output|obj|generated|coverage|cov|_site|ds_store)$|^\.coverage\.",
    r"(?:^|[-_.])(?:tmp|temp|scratch|build|repro\w*|dummy)(?:$|[-_.\d*])|^tmp",
    r"^(?:test|playwright)-(?:results|report)$|^nohup\.out$|^a\.out$",
    r"\.(?:egg-info|py[co]|o|so|obj|class|log|tmp|bak|orig|rej|sw[op]|pid|whl|tsbuildinfo|aux|map)$",
    r"~$",
)
"""Output files, and an agent's throwaway files."""
SCRATCH_OUTSIDE_SOURCES = _LazyPattern(
    r"^[._]?(?:bin|site|gen)$|(?:^|[-_.])(?:caches?|debug)(?:$|[-_.\d*])|cache$",
    r"^test[-_.](?!data|suite)",
)
"""Scratch, unless inside a source directory."""
SOURCE_DIRECTORY = _LazyPattern(r"^(?:src|lib|app|source|tests?|spec|docs?|pkg|internal)$")
SOURCE_FILE = _LazyPattern(
    r"[^/]\.(?:py|sh|[cm]?js|[jt]sx|ts|rb|go|rs|java|php|[ch]|cpp|cs|css|txt|md|html|patch|lock"
    r"|toml|ya?ml)$",
    r"(?:^|/)(?:package(?:-lock)?|[jt]sconfig)\.json$",
)
DATA = _LazyPattern(r"\.(?:db|sqlite3?|mdb|mdf|ldf|ibd|rdb|aof|tfstate|kdbx|pst|vmdk|qcow2)$")
"""Data files, which are rarely under version control."""
RETAINED = _LazyPattern(r"backup|\.dump$|(?:^|[-_.])(?:prod|production|audit)(?:$|[-_.])")
"""Names that mark a file as worth retaining, even if they also look like scratch."""
REGENERABLE = _LazyPattern(
    rf"/(?:node_modules|__pycache__|\.\w+_cache|\.cache/[^/*]+){_END}|\.py[co]$"
)
"""Scratch in any location, even outside the workspace."""
