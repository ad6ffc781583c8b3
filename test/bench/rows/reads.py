"""Reads of a local table."""

import os
from functools import partial
from pathlib import Path

from bench import (
    Bench,
    assert_equal,
    copy_to_disk,
    measure_parquet_mb,
    measure_time,
    read_data_files,
    run_peer,
    run_shell,
)
from data import connect_duckdb, format_parquet_scan
from harness.mounts import Mount
from report import Timing
from rows.inserts import measure_peer_insert

QUERY = """select city, state, count(*), sum(total), max(placed), sum(customer), sum(length(link)), count(remark)
           from {} group by all order by all"""


def load_orders(bench: Bench, mount: Mount, is_partitioned: bool = True) -> Mount:
    """Creates db/t, inserts the orders dataset, and returns mount."""
    run_shell(
        'cp "$1" "$2"', bench.orders.parquet_file, bench.orders.create_table(mount, is_partitioned=is_partitioned)
    )
    return mount


def _run_query(directory: Path) -> list[tuple[object, ...]]:
    with connect_duckdb() as database:
        return database.sql(QUERY.format(format_parquet_scan(directory))).fetchall()


def _compare_query_with_disk(bench: Bench, label: str, directory: Path, limit: float) -> None:
    local_copy = copy_to_disk(bench, directory)
    assert_equal(label, _run_query(directory), _run_query(local_copy))
    assert_equal(label, bench.orders.compute_digest(format_parquet_scan(directory)), bench.orders.digest)
    icefs_timing, peer_timing = bench.measure_interleaved(
        {label: partial(_run_query, directory), "the same files on disk": partial(_run_query, local_copy)}
    )
    bench.report.compare_time(f"{label}, against local disk", icefs_timing, peer_timing, limit)


def measure_query(bench: Bench) -> None:
    """a DuckDB query over the mount"""
    mount = load_orders(bench, bench.start_mount())
    _compare_query_with_disk(bench, "the table", mount / "db/t", 1.1)
    _compare_query_with_disk(bench, "@hive", mount / "db/t@hive", 1.25)
    _compare_query_with_disk(
        bench, "without passthrough", bench.start_mount(mount.warehouse, "--no-passthrough") / "db/t", 1.25
    )


def time_first_read(bench: Bench, writer: Mount) -> Timing:
    """Reads db/t through a new mount of the same warehouse."""
    mount = bench.start_mount(writer.warehouse)
    timing = measure_time(lambda: read_data_files(mount / "db/t"), mount)
    timing.output_mb = measure_parquet_mb(mount / "db/t")
    mount.stop()
    return timing


def find_latest_metadata_file(mount: Mount) -> Path:
    return max(Path(mount.warehouse).glob("db/t/metadata/v*.metadata.json"), key=lambda file: file.stat().st_mtime_ns)


def measure_split_read(bench: Bench) -> None:
    """reading an unpartitioned table that has since been given 64 partitions"""
    writer = load_orders(bench, bench.start_mount(), is_partitioned=False)
    writer.ctl("db/t", "add city; add years(placed)")

    icefs_timing = bench.measure_best("icefs, first read of every byte", partial(time_first_read, bench, writer))
    stored_files_glob = f"{writer.warehouse}/db/t/data/*.parquet"
    peer_timing = bench.measure_best(
        "DuckDB, repartitioning", lambda: measure_peer_insert(bench, "duckdb", bench.orders, stored_files_glob)
    )
    bench.report.compare_speedup("first read, against DuckDB repartitioning", icefs_timing, peer_timing, 1)
    _compare_query_with_disk(bench, "a later query", writer / "db/t", 1.1)


def measure_csv_export(bench: Bench) -> None:
    """a whole table as CSV"""
    writer = load_orders(bench, bench.start_mount())
    warehouse, metadata_file = Path(writer.warehouse), find_latest_metadata_file(writer)
    output_file = bench.create_directory() / "rows.csv"

    def check_output(label: str, timing: Timing) -> Timing:
        assert_equal(label, bench.orders.compute_csv_digest(output_file), bench.orders.digest)
        timing.output_mb = output_file.stat().st_size / 1e6
        output_file.unlink()
        return timing

    def time_icefs_export(script: str) -> Timing:
        mount = bench.start_mount(warehouse)
        timing = measure_time(lambda: run_shell(script, mount / "db/t", output_file, os.environ["ICEFS_BIN"]), mount)
        mount.stop()
        return check_output(script, timing)

    icefs_timings = {
        "icefs cat": bench.measure_best("icefs cat", lambda: time_icefs_export('"$3" cat "$1" >"$2"')),
        ".rows.csv": bench.measure_best(
            "cat .rows.csv, empty cache", lambda: time_icefs_export('cat "$1/.rows.csv" >"$2"')
        ),
    }
    files_glob = warehouse / "db/t/data/**/*.parquet"
    duckdb = bench.measure_best(
        "DuckDB's COPY", lambda: check_output("duckdb", run_peer("duckdb_to_csv", files_glob, output_file)[0])
    )
    pyiceberg = bench.measure_best(
        "PyIceberg's scan",
        lambda: check_output("pyiceberg", run_peer("pyiceberg_to_csv", metadata_file, output_file)[0]),
    )
    for name, timing in icefs_timings.items():
        bench.report.compare_speedup(f"{name}, against PyIceberg", timing, pyiceberg, 2)
        bench.report.compare_speedup(f"{name}, against DuckDB", timing, duckdb, 1)
