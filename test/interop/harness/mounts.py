"""Real mounts, each served by its own icefs process."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

MOUNT_TIMEOUT_SECONDS = 120


def run_icefs(*arguments: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
    """Runs the binary under test."""
    result = subprocess.run([os.environ["ICEFS_BIN"], *arguments], capture_output=True, text=True, check=False)
    assert not check or result.returncode == 0, result.stderr
    return result


class Mount:
    """A mount point and its daemon. `mount / "db/t"` is a path in it."""

    def __init__(self, work_directory: Path, warehouse: str | Path, flags: Sequence[str], env: dict[str, str]) -> None:
        self.path = work_directory / "mnt"
        self.cache_dir = work_directory / "cache"
        self.state_dir = work_directory / "state"
        self.warehouse = warehouse
        self.daemon: subprocess.Popen[bytes] | None = None
        self._log_path = work_directory / "daemon.log"
        self._flags = flags
        self._env = env

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def start(self) -> None:
        """Starts the daemon and waits for the mount. A restart reuses cache_dir and state_dir."""
        command = [os.environ["ICEFS_BIN"], "mount", "--foreground", *self._flags]
        command += ["--cache-dir", self.cache_dir, "--state-dir", self.state_dir, self.warehouse, self.path]
        with self._log_path.open("ab") as output:
            self.daemon = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=os.environ | self._env
            )
        deadline = time.monotonic() + MOUNT_TIMEOUT_SECONDS
        while not self._is_mounted():
            assert self.daemon.poll() is None and time.monotonic() < deadline, f"not mounted:\n{self.read_log()}"
            time.sleep(0.02)

    def stop(self) -> None:
        """Sends SIGTERM to the daemon, and detaches the mount if it is still present."""
        if self.daemon is not None:
            self.daemon.terminate()
            try:
                self.daemon.wait(15)
            except subprocess.TimeoutExpired:
                self.daemon.send_signal(signal.SIGQUIT)  # exits with a goroutine dump in the log
                self.daemon.wait()
            self.daemon = None
        if self._is_mounted():
            unmount_command = ["umount", "-l"] if os.geteuid() == 0 else ["fusermount3", "-uz"]
            subprocess.run([*unmount_command, self.path], check=True)

    def close(self) -> None:
        """Stops the daemon and prints the end of its log, which pytest shows for a failed test."""
        self.stop()
        print(self.read_log()[-4000:])

    def read_log(self) -> str:
        """Returns the daemon's complete output."""
        return self._log_path.read_text(errors="replace")

    def ctl(self, directory: str, statement: str) -> str:
        """Runs `icefs ctl` in a namespace or table directory, and fails with its error message."""
        return run_icefs("ctl", self / directory, statement).stdout

    def write_file(self, name: str, content: str | bytes) -> None:
        """Writes a file, as cp does. A rejected insert raises OSError."""
        (self / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def _is_mounted(self) -> bool:
        return f" {self.path} ".encode() in Path("/proc/self/mounts").read_bytes()


class Mounter(Protocol):
    """The type of the mount fixtures."""

    def __call__(self, warehouse: str | Path, *flags: str, env: dict[str, str] | None = None) -> Mount: ...
