"""`python -m mizan.mcpscan FILE`: `mizan scan`, which here exits 1 only on a block or an error."""

import sys

from mizan.cli import main

sys.exit(main(["scan", "--block-is-1", *sys.argv[1:]]))
