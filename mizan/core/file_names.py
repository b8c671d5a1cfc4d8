"""The names of Mizan's files and directories."""

# Every common extension is accepted, because an undetected policy would allow every call.
POLICY_NAMES = ("mizan.yaml", "mizan.yml", "mizan.json")
HOME_NAME = ".mizan"
CONSOLE_PORT = 8470

STORE = "receipts.db"
SIGNING_KEY = "signing-key.json"
DATA_KEY = "data-key.json"
PUBLIC_KEYS = "public-keys.json"

KEY_FILES = (SIGNING_KEY, DATA_KEY)
TOKENS_FILE = "tokens.json"
HOME_FILES = (TOKENS_FILE, STORE, *KEY_FILES, PUBLIC_KEYS)
