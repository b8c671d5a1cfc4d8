"""Refuses an unsupported Python before an installer resolves any dependency.

uv ignores the upper bound of `requires-python`, and pip before 24 checks it last.
"""

import sys

from setuptools import setup

SUPPORTED_VERSIONS = ("3.13", "3.14")

version = ".".join(map(str, sys.version_info[:2]))
if version not in SUPPORTED_VERSIONS:
    sys.exit(f"Mizan needs Python {' or '.join(SUPPORTED_VERSIONS)}, and this is {version}.")

setup()
