"""Listing tables of many files. They have only metadata, since listing and scan planning read no data file."""

import os
from functools import partial
from pathlib import Path

from bench import Bench, assert_equal, measure_time, run_go_tool, run_peer, run_shell
from harness.mounts import Mount
from report import Timing

FILES_PER_PARTITION = 100


def generate_table(bench: Bench, file_count: int) -> tuple[Path, str]:
    """Returns a warehouse with the table db.t, and the table's metadata file."""
    warehouse = bench.create_directory()
    return warehouse, run_go_tool("many-files", warehouse, file_count, file_count // FILES_PER_PARTITION)[1]


def _run_find(directory: Path, file_count: int) -> None:
    assert_equal("find", int(run_shell('find "$1" -name "*.parquet" | wc -l', directory)), file_count)


def _time_find(mount: Mount, file_count: int) -> Timing:
    return measure_time(lambda: _run_find(mount / "db/t", file_count), mount)


def measure_find(bench: Bench) -> None:
    """find over 100,000 files"""
    file_count = bench.scale_count(1000, 10) * FILES_PER_PARTITION
    warehouse, metadata_file = generate_table(bench, file_count)
    cold = bench.measure_best("icefs, empty cache", lambda: _time_find(bench.start_mount(warehouse), file_count))

    mount = bench.start_mount(warehouse)
    local_copy = bench.create_directory()
    for name in run_shell('cd "$1"; find . -name "*.parquet"', mount / "db/t").splitlines():
        (local_copy / name).parent.mkdir(parents=True, exist_ok=True)
        os.mknod(local_copy / name)

    def time_find_after_remount() -> Timing:
        mount.stop()
        mount.start()
        return _time_find(mount, file_count)

    def check_plan(timing: Timing, result: str) -> Timing:
        assert_equal("the plan", int(result), file_count)
        return timing

    warm = bench.measure_best("icefs, after a remount", time_find_after_remount)
    repeated, local = bench.measure_interleaved(
        {
            "icefs, repeated": partial(_run_find, mount / "db/t", file_count),
            "local disk": partial(_run_find, local_copy, file_count),
        }
    )
    pyiceberg = bench.measure_best(
        "PyIceberg's plan_files", lambda: check_plan(*run_peer("pyiceberg_plan", metadata_file))
    )
    iceberg_go = bench.measure_best(
        "iceberg-go's PlanFiles", lambda: check_plan(*run_go_tool("plan-files", metadata_file))
    )
    bench.report.compare_speedup("empty cache, against PyIceberg", cold, pyiceberg, 5)
    bench.report.compare_speedup("empty cache, against iceberg-go", cold, iceberg_go, 1)
    bench.report.compare_speedup("after a remount, against PyIceberg", warm, pyiceberg, 15)
    bench.report.compare_time("repeated, against local disk", repeated, local, 2)


def measure_million_files(bench: Bench) -> None:
    """a table of 1,000,000 files"""
    small_file_count = bench.scale_count(1000, 10) * FILES_PER_PARTITION
    small_warehouse = generate_table(bench, small_file_count)[0]
    warehouse = generate_table(bench, 10 * small_file_count)[0]
    small_table = bench.measure_best(
        f"find over {small_file_count:,}", lambda: _time_find(bench.start_mount(small_warehouse), small_file_count)
    )
    mount = bench.start_mount(warehouse, "--refresh", "0s")
    partition = "db/t/day=2020-01-02/region=r3"
    one_partition = measure_time(lambda: _run_find(mount / partition, FILES_PER_PARTITION), mount)
    bench.report.print_timing("one partition, empty cache", one_partition)
    whole_table = bench.measure_best(
        f"find over {10 * small_file_count:,}", lambda: _time_find(bench.start_mount(warehouse), 10 * small_file_count)
    )

    bench.start_mount(warehouse).write_file(f"{partition}/new.csv", "id\n1\n")
    after_commit = measure_time(lambda: _run_find(mount / partition, FILES_PER_PARTITION + 1), mount)
    bench.report.print_timing("the same after another mount's commit", after_commit)
    bench.report.compare_time("find, against a tenth of the files", whole_table, small_table, 12)
    bench.report.check_peak_memory(whole_table, 400)
    bench.report.compare_speedup("one partition, against the whole table", one_partition, whole_table, 10)
    bench.report.compare_speedup("one new commit, against the whole table", after_commit, whole_table, 10)
