"""Shared helpers of the benchmark rows: scaling, directories, mounts, timers and peer processes."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from data import ORDERS, Dataset
from harness.mounts import Mount
from report import Report, Timing

INTERLEAVED_RUN_COUNT = 5


class Bench:
    def __init__(self, work_directory: Path, scale: float, repeat_count: int, report: Report) -> None:
        self.report = report
        self._work_directory = work_directory
        self._scale = scale
        self._repeat_count = repeat_count
        self._cleanup = ExitStack()

    def scale_count(self, count: int, minimum: int = 1) -> int:
        return max(minimum, round(count * self._scale))

    @contextmanager
    def enter_row(self) -> Iterator[None]:
        """On exit, stops the mounts and removes the directories that a row created."""
        with ExitStack() as self._cleanup:
            yield

    def add_cleanup(self, cleanup: Callable[[], object]) -> None:
        self._cleanup.callback(cleanup)

    def create_directory(self) -> Path:
        path = Path(tempfile.mkdtemp(dir=self._work_directory))
        self.add_cleanup(lambda: shutil.rmtree(path, ignore_errors=True))
        return path

    def start_mount(self, warehouse: str | Path | None = None, *flags: str, env: dict[str, str] | None = None) -> Mount:
        """Starts a daemon with an empty cache, by default on a new warehouse, and creates the namespace db."""
        mount = Mount(self.create_directory(), warehouse or self.create_directory(), flags, env or {})
        self.add_cleanup(mount.stop)
        mount.start()
        (mount / "db").mkdir(exist_ok=True)
        return mount

    @cached_property
    def orders(self) -> Dataset:
        """The main input, which rows share."""
        return Dataset(ORDERS, self.scale_count(5_000_000, 10_000), self._work_directory / "orders")

    def measure_best(self, label: str, run: Callable[[], Timing]) -> Timing:
        """Reports the fastest of --repeat runs."""
        return self.report.print_timing(label, min((run() for _ in range(self._repeat_count)), key=lambda t: t.seconds))

    def measure_interleaved(self, workloads: dict[str, Callable[[], object]]) -> list[Timing]:
        """Reports the fastest of INTERLEAVED_RUN_COUNT interleaved runs of each short workload."""
        rounds = [[measure_time(run).seconds for run in workloads.values()] for _ in range(INTERLEAVED_RUN_COUNT)]
        return [
            self.report.print_timing(label, Timing(min(seconds[i] for seconds in rounds)))
            for i, label in enumerate(workloads)
        ]


def measure_time(work: Callable[[], object], mount: Mount | None = None) -> Timing:
    """Times work, with the peak memory of the mount's daemon."""
    os.sync()  # so that an fsync in work does not flush the previous run's dirty pages
    start_time = time.perf_counter()
    work()
    timing = Timing(time.perf_counter() - start_time)
    if mount and mount.daemon:
        status = Path(f"/proc/{mount.daemon.pid}/status").read_text()
        timing.peak_mb = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
    return timing


def measure_cpu(work: Callable[[], object], mount: Mount) -> Timing:
    """Returns the daemon's CPU time during work, and its peak memory."""
    assert mount.daemon
    clock_id = ~mount.daemon.pid << 3 | 2  # what clock_getcpuclockid returns on Linux
    seconds_before = time.clock_gettime(clock_id)
    timing = measure_time(work, mount)
    return replace(timing, seconds=time.clock_gettime(clock_id) - seconds_before)


def run_shell(script: str, *arguments: str | Path) -> str:
    """Runs a line of bash, in which the arguments are $1, $2 and so on."""
    command = ["bash", "-eo", "pipefail", "-c", script, "bash", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def run_peer(name: str, *arguments: str | Path | int) -> tuple[Timing, str]:
    """Runs the workload name of peers.py in a separate process, and returns its timing and its result."""
    return _run_self_timed_process(
        [sys.executable, "-B", Path(__file__).with_name("peers.py"), name, *map(str, arguments)], {}
    )


def run_go_tool(*arguments: str | Path | int, env: dict[str, str] | None = None) -> tuple[Timing, str]:
    """Runs the Go program in tool/, and returns its timing and its result."""
    return _run_self_timed_process([os.environ["ICEFS_BENCH_TOOL"], *map(str, arguments)], env or {})


def _run_self_timed_process(command: list[str | Path], env: dict[str, str]) -> tuple[Timing, str]:
    os.sync()
    reply = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | env).stdout)
    return Timing(reply["seconds"], reply.get("peak_mb")), reply["result"]


def measure_parquet_mb(directory: Path) -> float:
    return sum(file.stat().st_size for file in directory.rglob("*.parquet")) / 1e6


def read_data_files(directory: Path) -> None:
    """Reads every byte of a directory's data files, sequentially."""
    run_shell('find "$1" -name "*.parquet" -exec cat {} + >/dev/null', directory)


def copy_to_disk(bench: Bench, directory: Path) -> Path:
    copy = bench.create_directory() / "copy"
    run_shell('cp -r --no-preserve=mode "$1" "$2"', directory, copy)
    return copy


def assert_equal(label: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise SystemExit(f"{label}: the result is {actual}, expected {expected}")
