"""Throw-away servers on loopback: PostgreSQL, to stop and start; PgBouncer; and a relay that can go silent."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from sqlalchemy import make_url

PASSWORD = "quince-and-medlar"


def _free_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return unused.getsockname()[1]


class Cluster:
    def __init__(self, programs, folder, user):
        self._programs, self._folder, self._user = programs, folder, user
        self._port = _free_port()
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


@contextmanager
def running_pgbouncer(store):
    """The URL of a PgBouncer in transaction mode, with three connections to a `postgres_store`."""
    if not (program := shutil.which("pgbouncer")):
        pytest.skip("it needs pgbouncer")
    url, port = make_url(store), _free_port()
    server = f"host={url.host} port={url.port or 5432} dbname={url.database} user={url.username}"
    server += f" password={url.password}" if url.password else ""
    schema = url.query["options"].partition("=")[2]
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="contextmode-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\npooled = {server} connect_query='SET search_path TO {schema}'\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        with subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=folder, user=user) as process:
            try:
                while process.poll() is None and not _is_listening(port):
                    time.sleep(0.02)
                yield f"postgresql+psycopg://tester@127.0.0.1:{port}/pooled"
            finally:
                process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Relay:
    """Passes bytes to and from a PostgreSQL store. What it drops gets no answer, and the connection stays open."""

    def __init__(self, store):
        self.drops = None
        """Drop whatever holds these bytes. Empty bytes match everything."""
        self._target, self._listener = make_url(store), socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        relayed = self._target.set(host="127.0.0.1", port=self._listener.getsockname()[1])
        self.url = relayed.update_query_dict({"sslmode": "disable"}).render_as_string(hide_password=False)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection((self._target.host, self._target.port or 5432))
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.drops is None or self.drops not in data:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
