"""A throw-away PostgreSQL server on loopback, for tests that stop and start it."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "quince-and-medlar"


class Cluster:
    def __init__(self, programs, folder, user):
        self._programs, self._folder, self._user = programs, folder, user
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            self._port = unused.getsockname()[1]
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self._port}/postgres"

    def create(self):
        Path(self._folder, "password").write_text(PASSWORD)
        self._run(
            "initdb",
            "-U",
            "tester",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--locale=C",
            "-E",
            "UTF8",
            "-N",
        )

    def start(self):
        self._run(
            "pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {self._port} -k {self._folder} -F", "-w", "start"
        )

    def crash(self):
        if Path(self._folder, "data", "postmaster.pid").exists():
            self._run("pg_ctl", "-m", "immediate", "stop")

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, stdout=subprocess.DEVNULL, check=True)


@contextmanager
def running_cluster():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    if not found or os.name == "nt" or not os.environ.get("CONTEXTMODE_TEST_POSTGRES"):
        pytest.skip("it needs PostgreSQL's programs, and CONTEXTMODE_TEST_POSTGRES")
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="contextmode-", dir="/tmp") as folder:
        if user:
            shutil.chown(folder, user)
        cluster = Cluster(Path(found[0]).parent, folder, user)
        cluster.create()
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.crash()
