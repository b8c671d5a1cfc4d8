"""A real PostgreSQL server on loopback, with its data in a temporary directory."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def find_bin_directory():
    """Return the directory of the server's programs, which Debian does not put on PATH."""
    pg_ctl = shutil.which("pg_ctl") or max(
        Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None
    )
    return pg_ctl and Path(pg_ctl).resolve().parent


class Server:
    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="mizan-postgres-"))
        self._user = "postgres" if os.geteuid() == 0 else None  # it will not run as root
        if self._user:
            shutil.chown(self.directory, self._user)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._run_program(
            "initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "-N"
        )
        with (self.directory / "data/postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n")
            settings.write("unix_socket_directories = ''\nmax_connections = 300\n")
        self.start()

    def _run_program(self, program, *arguments, check=True):
        command = [find_bin_directory() / program, "-D", "data", *arguments]
        subprocess.run(
            command, cwd=self.directory, user=self._user, check=check, stdout=subprocess.DEVNULL
        )

    def start(self):
        self._run_program("pg_ctl", "-l", "log", "-w", "start")

    def stop(self, mode="fast"):
        """Stop the server. The mode `immediate` simulates a crash."""
        self._run_program("pg_ctl", "-m", mode, "-w", "stop", check=False)

    def create_store_url(self):
        return f"{self.url}?options=-csearch_path%3Dstore_{os.urandom(6).hex()}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.directory)
