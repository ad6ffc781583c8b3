"""Small commits: inserts, overwrites and deletes."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench import Bench, assert_equal, measure_time, run_peer, run_shell
from data import ORDERS, Dataset, format_parquet_scan, make_sharded_spec
from report import Timing

# A commit's time is the median of this many commits, since disk latency dominates a single sample.
MEDIAN_WINDOW = 10


def _time_insert(file: Path, content: bytes) -> float:
    start_time = time.perf_counter()
    file.write_bytes(content)
    return time.perf_counter() - start_time


def _assert_copies(label: str, dataset: Dataset, directory: Path, copy_count: int) -> None:
    assert_equal(
        label,
        dataset.compute_digest(format_parquet_scan(directory)),
        tuple(copy_count * part for part in dataset.digest),
    )


def measure_commits(bench: Bench) -> None:
    """inserts of 100 rows, in sequence"""
    dataset = Dataset(ORDERS, 100, bench.create_directory())
    peer_commit_count, commit_count = bench.scale_count(200, MEDIAN_WINDOW), bench.scale_count(1000, 2 * MEDIAN_WINDOW)
    table, content = dataset.create_table(bench.start_mount(), is_partitioned=False), dataset.text_file.read_bytes()
    icefs_seconds = [_time_insert(table / f"{i}.csv", content) for i in range(commit_count)]
    _assert_copies("icefs", dataset, table, commit_count)

    output_directory = bench.create_directory()
    peer_seconds = json.loads(
        run_peer(
            "pyiceberg_commits",
            dataset.describe_table(is_partitioned=False),
            dataset.text_file,
            output_directory,
            peer_commit_count,
        )[1]
    )
    _assert_copies("pyiceberg", dataset, output_directory, peer_commit_count)

    def report_window(label: str, seconds: list[float], end: int) -> Timing:
        median = statistics.median(seconds[end - MEDIAN_WINDOW : end])
        return bench.report.print_timing(f"{label}, commits {end - MEDIAN_WINDOW + 1} to {end}", Timing(median))

    first_window, middle_window, last_window = (
        report_window("icefs", icefs_seconds, end) for end in (MEDIAN_WINDOW, peer_commit_count, commit_count)
    )
    bench.report.compare_speedup(
        f"commit {peer_commit_count} against PyIceberg's",
        middle_window,
        report_window("pyiceberg", peer_seconds, peer_commit_count),
        10,
    )
    bench.report.compare_time(f"commit {commit_count} against the first", last_window, first_window, 2)


def measure_concurrent_writers(bench: Bench) -> None:
    """8 writers of small files to one table"""
    dataset = Dataset(ORDERS, 100, bench.create_directory())
    file_count, content = bench.scale_count(400, 16), dataset.text_file.read_bytes()

    def measure_writers(thread_count: int) -> Timing:
        mount = bench.start_mount()
        table = dataset.create_table(mount, is_partitioned=False)
        with ThreadPoolExecutor(thread_count) as pool:
            timing = measure_time(
                lambda: list(pool.map(lambda i: _time_insert(table / f"{i}.csv", content), range(file_count))), mount
            )
        _assert_copies("icefs", dataset, table, file_count)
        return timing

    serial_timing, parallel_timing = (
        bench.measure_best(f"{file_count} files, {n} at a time", partial(measure_writers, n)) for n in (1, 8)
    )
    bench.report.compare_speedup("8 writers against one", parallel_timing, serial_timing, 3)


def measure_overwrite(bench: Bench) -> None:
    """dynamic overwrite of one partition of 1,000 rows"""
    mount = bench.start_mount()

    def measure_with_partitions(partition_count: int) -> Timing:
        dataset = Dataset(make_sharded_spec(partition_count), 1000 * partition_count, bench.create_directory())
        table = dataset.create_table(mount, f"t{partition_count}")
        run_shell('cp "$1" "$2"', dataset.text_file, table)
        previous_files = set(table.rglob("*.parquet"))
        contents = [dataset.write_file("part.csv", "header", f"shard = {shard}").read_bytes() for shard in range(5)]
        seconds = [_time_insert(table / ".overwrite" / "part.csv", content) for content in contents]
        assert_equal("the count of replaced files", len(previous_files - set(table.rglob("*.parquet"))), len(contents))
        assert_equal("icefs", dataset.compute_digest(format_parquet_scan(table)), dataset.digest)
        return bench.report.print_timing(f"among {partition_count} partitions", Timing(statistics.median(seconds)))

    large_count = bench.scale_count(1000, 20)
    bench.report.compare_time(
        f"among {large_count} partitions against among 10",
        measure_with_partitions(large_count),
        measure_with_partitions(10),
        2,
    )


def measure_remove(bench: Bench) -> None:
    """rm -r of a partition of many files"""
    dataset = Dataset(make_sharded_spec(1), 100, bench.create_directory())
    file_count, content = bench.scale_count(1000, 10), dataset.text_file.read_bytes()
    table = dataset.create_table(bench.start_mount(None, "--allow-delete"))
    insert_timing = measure_time(lambda: [_time_insert(table / f"{i}.csv", content) for i in range(file_count)])
    _assert_copies("icefs", dataset, table, file_count)
    remove_timing = measure_time(lambda: run_shell('rm -r "$1"', table / "shard=0"))
    assert_equal("the listing after rm", list(table.rglob("*.parquet")), [])
    bench.report.print_timing(f"{file_count} inserts", insert_timing)
    bench.report.compare_time(
        f"against {file_count} inserts", bench.report.print_timing("rm -r", remove_timing), insert_timing, 3
    )
