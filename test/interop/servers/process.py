"""Starting, stopping and waiting for a server's process."""

import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import escape

import pyspark

from harness import get_java_home, get_tools_directory

SERVER_TIMEOUT_SECONDS = 240
SPARK_JARS = Path(pyspark.__file__).parent / "jars"

# These are below the ephemeral port range, so that an outgoing connection cannot take a stopped server's port.
_candidate_ports = iter(random.sample(range(20000, 32000), 12000))


def get_installed_path(name: str) -> Path:
    return get_tools_directory() / "servers" / name


def find_free_port() -> int:
    while True:
        with socket.socket() as probe:
            port = next(_candidate_ports)
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


def wait_until(condition: Callable[[], bool], get_failure_message: Callable[[], str]) -> None:
    deadline = time.monotonic() + SERVER_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, get_failure_message()
        time.sleep(0.1)


def build_java_command(class_path: Sequence[Path], *arguments: str) -> list[str]:
    """Returns the command line of a JVM with a small heap and fast startup."""
    options = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
    options += ["-Djava.net.preferIPv4Stack=true", "-Djava.io.tmpdir=."]
    opened_packages = ("lang", "net", "nio", "util", "util.concurrent")
    options += [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in opened_packages]
    return [str(get_java_home() / "bin/java"), *options, "-cp", os.pathsep.join(map(str, class_path)), *arguments]


def write_hadoop_xml(path: Path, settings: dict[str, str]) -> None:
    entries = (f"<property><name>{k}</name><value>{escape(v)}</value></property>\n" for k, v in settings.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<configuration>\n{''.join(entries)}</configuration>\n")


def write_hadoop_conf(directory: Path, settings: dict[str, str]) -> None:
    """HDFS's defaults override core-site.xml, and not every tool reads hdfs-site.xml: both files get all settings."""
    for name in ("core-site.xml", "hdfs-site.xml"):
        write_hadoop_xml(directory / name, settings)


def run_command(command: Sequence[str | Path], work_directory: Path, env: dict[str, str] | None = None) -> str:
    """Runs command and returns its stdout. A nonzero exit status fails with its output."""
    environment = os.environ | (env or {})
    result = subprocess.run(command, cwd=work_directory, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, (result.stdout + result.stderr)[-4000:]
    return result.stdout


def _list_non_loopback_addresses(pid: int) -> list[str]:
    """Detects a missing bind setting, with which a server silently listens on all interfaces."""
    sockets = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            sockets.add(os.readlink(descriptor))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    listen_addresses = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    return [address for address in listen_addresses if "0100007F:" not in address]


class Server:
    """A process that listens on port, stores its files in work_directory, and is killed with its parent."""

    def __init__(
        self, work_directory: Path, port: int, command: Sequence[str | Path], env: dict[str, str] | None = None
    ) -> None:
        self.work_directory = work_directory
        self.port = port
        self._command = command
        self._env = env or {}
        self._log_path = work_directory / f"server-{port}.log"
        self._process: subprocess.Popen[bytes] | None = None

    def launch(self) -> None:
        self.work_directory.mkdir(parents=True, exist_ok=True)
        with self._log_path.open("ab") as output:
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *self._command],
                cwd=self.work_directory,
                env=os.environ | self._env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def start(self) -> None:
        """Launches the server if it is not running, and waits until it is ready."""
        if self._process is None:
            self.launch()
        self.wait_until(self._is_listening)
        self.wait_until(self.is_ready)

    def is_ready(self) -> bool:
        """Returns whether a listening server also accepts requests."""
        return True

    def wait_until(self, condition: Callable[[], bool]) -> None:
        def check_condition() -> bool:
            assert self._process is not None and self._process.poll() is None, self.read_log()
            if public_addresses := _list_non_loopback_addresses(self._process.pid):
                self.stop()
                raise AssertionError(f"{self.work_directory.name} listened on {public_addresses}")
            return condition()

        wait_until(check_condition, self.read_log)

    def stop(self, stop_signal: signal.Signals = signal.SIGKILL) -> None:
        """Terminates the server without a clean shutdown."""
        if self._process is not None:
            self._process.send_signal(stop_signal)
            self._process.wait()
            self._process = None

    def read_log(self) -> str:
        return self._log_path.read_text(errors="replace")[-6000:]

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
