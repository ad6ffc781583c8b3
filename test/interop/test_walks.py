"""Each scan gets the rows of one snapshot, regardless of concurrent commits."""

import glob
import itertools
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession

from harness.mounts import Mount, Mounter
from harness.readers import Reader, get_path_readers, read_file

# Above 32 directories, Spark lists on its executors' threads.
PARTITION_COUNT, ROW_COUNT = 40, 240
MIN_GENERATION_COUNT = 4
TIMEOUT_SECONDS = 240


def format_rows(generation: int) -> str:
    rows = (f"{i},p{(i + generation * 7) % PARTITION_COUNT},{i // 120},{generation}\n" for i in range(ROW_COUNT))
    return "id,loc,k,generation\n" + "".join(rows)


def commit_until(writer: Mount, stop_event: threading.Event) -> None:
    """Moves every row to another partition, and adds and drops a level of directories."""
    for generation in itertools.count(1):
        writer.write_file("db/t/.overwrite-all/rows.csv", format_rows(generation))
        writer.ctl("db/t", "add k" if generation % 2 else "drop k")
        if stop_event.wait(0.05):
            return


def build_reader(list_files: Callable[[Path], Iterable[str | Path]]) -> Reader:
    return lambda directory: pa.concat_tables(read_file(Path(path)) for path in list_files(directory))


def run_lister(script: str, directory: Path) -> list[str]:
    command = ["bash", "-O", "globstar", "-c", script, "bash", directory]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()


def test_scans_are_consistent_while_rows_move_and_keys_change(
    mnt: Mount, mount: Mounter, warehouse: Path, spark: SparkSession
) -> None:
    mnt.ctl("db", "create table t (id int, loc string, k int, generation int) partitioned by (loc)")
    mnt.write_file("db/t/rows.csv", format_rows(0))
    # A commit through the same mount would end this process's walks.
    table = mount(warehouse, "--refresh", "200ms") / "db/t"
    readers = get_path_readers(spark) | {
        "find": build_reader(lambda directory: run_lister('find "$1" -name "*.parquet"', directory)),
        "bash": build_reader(lambda directory: run_lister('printf "%s\\n" "$1"/**/*.parquet', directory)),
        "glob": build_reader(lambda directory: glob.iglob(f"{directory}/**/*.parquet", recursive=True)),  # noqa: PTH207
        "rglob": build_reader(lambda directory: directory.rglob("*.parquet")),
    }
    stop_event, deadline = threading.Event(), time.monotonic() + TIMEOUT_SECONDS
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(commit_until, mnt, stop_event)
        try:
            for name, read in readers.items():
                generations: set[int] = set()
                while len(generations) < MIN_GENERATION_COUNT and not writer.done():
                    assert time.monotonic() < deadline, f"{name} saw only the generations {generations}"
                    rows = read(table)
                    assert sorted(rows["id"].to_pylist()) == list(range(ROW_COUNT)), name
                    (generation,) = rows["generation"].unique().to_pylist()
                    generations.add(generation)
        finally:
            stop_event.set()
        writer.result()
