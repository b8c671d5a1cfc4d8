"""The installed hook's entry point. It starts for every call, so it avoids importing click."""

import gc
import sys

if __name__ == "__main__":
    # The process is too short-lived to benefit from garbage collection, even at exit.
    gc.disable()

    from .process import main

    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
