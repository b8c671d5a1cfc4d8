"""Makes a directory read-only, for root too."""

import ctypes
import os
from contextlib import contextmanager
from pathlib import Path

import pytest

_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1


@contextmanager
def _enforce_permission_bits():
    """Root bypasses the bits through a Linux capability, which this thread drops meanwhile."""
    if os.geteuid() != 0:
        yield
        return
    libc = ctypes.CDLL(None)
    header, capabilities = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, capabilities) == 0
    effective = capabilities[0]
    capabilities[0] &= ~_CAP_DAC_OVERRIDE
    assert libc.capset(header, capabilities) == 0
    try:
        yield
    finally:
        capabilities[0] = effective
        libc.capset(header, capabilities)


@contextmanager
def make_read_only(directory, *, files=True):
    paths = [Path(directory), *(Path(directory).rglob("*") if files else ())]
    modes = {path: path.stat().st_mode for path in paths}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        with _enforce_permission_bits():
            with pytest.raises(PermissionError):
                Path(directory, "probe").touch()
            yield
    finally:
        for path, mode in modes.items():
            path.chmod(mode)
