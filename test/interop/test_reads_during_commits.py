"""A reader sees each directory entirely as it was before a commit, or entirely as after it."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.sql import SparkSession

from harness.mounts import Mount
from harness.readers import get_path_readers

CITIES = ["a", "b", "c"]
FILE_COUNT, ROWS_PER_FILE = 3, 20


def rewrite_until(mount: Mount, stop_event: threading.Event) -> int:
    """Repeatedly overwrites every row with a new generation, in several files per directory, and compacts."""
    for generation in itertools.count(1):
        (mount / "db/t/_job").mkdir()
        for file_index in range(FILE_COUNT):
            rows = "".join(
                f"{file_index * ROWS_PER_FILE + i},{loc},{generation}\n" for loc in CITIES for i in range(ROWS_PER_FILE)
            )
            mount.write_file(f"db/t/_job/{file_index}.csv", "id,loc,generation\n" + rows)
        (mount / "db/t/_job").rename(mount / f"db/t/.overwrite/job{generation}")
        if stop_event.wait(0.01):
            break
        mount.ctl("db/t", "compact")
    return generation


@pytest.mark.parametrize("view", ["t", "t@hive"])
def test_directory_reads_are_atomic_during_overwrites_and_compaction(
    mnt: Mount, spark: SparkSession, view: str
) -> None:
    mnt.ctl("db", "create table t (id int, loc string, generation int)")
    rows = "".join(f"{i},{loc},0\n" for loc in CITIES for i in range(FILE_COUNT * ROWS_PER_FILE))
    mnt.write_file("db/t/first.csv", "id,loc,generation\n" + rows)
    mnt.ctl("db/t", "add loc")
    stop_event, seen_generations = threading.Event(), set()
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(rewrite_until, mnt, stop_event)
        try:
            for iteration in itertools.count():
                for reader, read in get_path_readers(spark).items():
                    rows = read(mnt / "db" / view).to_pylist()
                    assert Counter((r["loc"], r["id"]) for r in rows) == Counter(
                        itertools.product(CITIES, range(FILE_COUNT * ROWS_PER_FILE))
                    ), reader
                    generations = {(r["loc"], r["generation"]) for r in rows}
                    assert len(generations) == len(CITIES), reader
                    seen_generations |= generations
                if writer.done() or (iteration >= 10 and len(seen_generations) >= 10 * len(CITIES)):
                    break
        finally:
            stop_event.set()
        assert writer.result() >= 9
