"""A throwaway PostgreSQL cluster, from the installed binaries. The benchmarks use it too."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from secrets import token_hex

import psycopg


def binaries() -> Path | None:
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    if shutil.which("pg_config"):
        found = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
        folders.insert(0, Path(found.stdout.strip()))
    return next((folder for folder in folders if (folder / "initdb").exists()), None)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder, self.port, self._names = folder, free_port(), count()
        self.password, self.binaries = token_hex(8), binaries()
        self.user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        (folder / "password").write_text(self.password)
        for path in (folder, folder / "password") if self.user else ():
            shutil.chown(path, self.user)
        self._run(
            "initdb", "-N", "-Upostgres", "-EUTF8", "--locale=C", "-Amd5", "--pwfile=password"
        )

    def _run(self, program: str, *arguments: str) -> None:
        command = [self.binaries / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.PIPE)

    def start(self) -> None:
        options = f"-p {self.port} -h 127.0.0.1 -k ''"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self, mode: str = "fast") -> None:
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def new_store(self) -> str:
        """The URL of an empty schema, which is far quicker to make than a database."""
        url = f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/postgres"
        name = f"store_{next(self._names)}"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{url}?options=-csearch_path%3D{name}"


@contextmanager
def running_cluster():
    with tempfile.TemporaryDirectory(prefix="itocast-postgresql-") as folder:
        cluster = Cluster(Path(folder))
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.stop("immediate")
