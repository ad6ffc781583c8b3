"""Debian's PostgreSQL, with a password."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from servers.process import Server, find_free_port, run_command

USER = "lake"
PASSWORD = "s3cr3t-of-the-database"


class Postgres(Server):
    def __init__(self) -> None:
        # PostgreSQL refuses to run as root, and no other user can enter pytest's directories.
        work_directory = Path(tempfile.mkdtemp(prefix="icefs-postgres-"))
        command_prefix = []
        if os.geteuid() == 0:
            shutil.chown(work_directory, "nobody")
            command_prefix = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "--pdeathsig=KILL"]
        self._bin_directory = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
        (work_directory / "password").write_text(PASSWORD)
        (work_directory / "password").chmod(0o644)
        options = [f"--username={USER}", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        run_command([*command_prefix, self._bin_directory / "initdb", "--no-sync", *options, "data"], work_directory)
        port = find_free_port()
        command = [
            *command_prefix,
            self._bin_directory / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            "",
        ]
        super().__init__(work_directory, port, command)

    def create_database(self, name: str, script: Path) -> str:
        """Creates the database name, runs script in it, and returns its JDBC URL."""
        psql = [self._bin_directory / "psql", "-q", "-v", "ON_ERROR_STOP=1", "-h", "127.0.0.1", "-p", str(self.port)]
        env = {"PGUSER": USER, "PGPASSWORD": PASSWORD}
        run_command([*psql, "-c", f"create database {name}", "postgres"], self.work_directory, env)
        run_command([*psql, "--single-transaction", "-f", script, name], self.work_directory, env)
        return f"jdbc:postgresql://127.0.0.1:{self.port}/{name}"

    def is_ready(self) -> bool:
        command = [self._bin_directory / "pg_isready", "--quiet", "-h", "127.0.0.1", "-p", str(self.port)]
        return subprocess.run(command, check=False).returncode == 0

    def stop(self, stop_signal: signal.Signals = signal.SIGQUIT) -> None:
        """SIGQUIT is PostgreSQL's immediate shutdown, which also terminates its child processes."""
        super().stop(stop_signal)
