"""Upserts into the orders table."""

import shutil
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench import Bench, assert_equal, measure_time, run_peer, run_shell
from data import connect_duckdb, format_parquet_scan, quote_sql_string
from harness.mounts import Mount, run_icefs
from peers import ROWS_DIRECTORY
from report import Timing
from rows.reads import load_orders

MODES = {"copy-on-write": 2, "merge-on-read": 10}
"""Maps each value of write.merge.mode to its target speedup over DuckDB."""


class Corrections(NamedTuple):
    """An upsert's input, and the digest of the table after it."""

    path: Path
    expected_digest: tuple[int, int]


def _write_corrections(bench: Bench, step: int, columns: str = "*") -> Corrections:
    """Changes one row in step, in every partition. With all columns, a tenth of the keys are new."""
    path, orders = bench.create_directory() / "corrections.csv", quote_sql_string(bench.orders.parquet_file)
    new_id = f"case when id % {10 * step} = 0 then -1 - id else id end" if columns == "*" else "id"
    changed = f"select * replace ({new_id} as id, items + 1 as items) from {orders} where id % {step} = 0"
    connect_duckdb().sql(f"copy (select {columns} from ({changed})) to {quote_sql_string(path)} (header)")
    merged = f"(from {orders} anti join ({changed}) using (id) union all {changed})"
    return Corrections(path, bench.orders.compute_digest(merged))


def _create_warehouse(bench: Bench) -> Mount:
    mount = load_orders(bench, bench.start_mount())
    mount.ctl("db/t", "alter column id set not null\nset identifier fields id\ntag loaded")
    return mount


def _measure_upsert(bench: Bench, writer: Mount, mode: str, corrections: Corrections, uses_cli: bool = False) -> Timing:
    """Times one upsert by a new daemon."""
    writer.ctl("db/t", f"rollback loaded\nexpire older than 0s\nset write.merge.mode={mode}")
    mount = bench.start_mount(writer.warehouse)
    upsert = partial(run_shell, 'cp "$1" "$2"', corrections.path, mount / "db/t/.upsert")
    if uses_cli:
        upsert = partial(run_icefs, "load", mount / "db/t", corrections.path, "--upsert")
    timing = measure_time(upsert, mount)
    assert_equal(mode, bench.orders.compute_digest(format_parquet_scan(mount / "db/t")), corrections.expected_digest)
    mount.stop()
    return timing


def _measure_peer_upsert(
    bench: Bench, name: str, corrections: Corrections, table_source: str | Path, *options: str
) -> Timing:
    output_directory, description = bench.create_directory(), bench.orders.describe_table()
    timing, _ = run_peer(f"{name}_upsert", description, table_source, corrections.path, output_directory, *options)
    digest = bench.orders.compute_digest(format_parquet_scan(output_directory / ROWS_DIRECTORY))
    assert_equal(name, digest, corrections.expected_digest)
    shutil.rmtree(output_directory)
    return timing


def measure_upsert(bench: Bench) -> None:
    """upserts of one key in fifty, of one key, and of every key"""
    writer, stored_directory = _create_warehouse(bench), bench.create_directory() / "data"
    shutil.copytree(Path(writer.warehouse, "db/t/data"), stored_directory)
    corrections = _write_corrections(bench, 50)
    peer_timing = bench.measure_best(
        "DuckDB, join and rewrite",
        partial(_measure_peer_upsert, bench, "duckdb", corrections, f"{stored_directory}/**/*.parquet"),
    )
    other_inputs = {
        "two columns": _write_corrections(bench, 50, "id, items"),
        "one key": _write_corrections(bench, bench.orders.row_count, "id, items"),
        "every key": _write_corrections(bench, 1),
    }
    for mode, target in MODES.items():
        run = partial(_measure_upsert, bench, writer, mode)
        timing = bench.measure_best(f"{mode}, cp", partial(run, corrections))
        bench.measure_best(f"{mode}, icefs load", partial(run, corrections, uses_cli=True))
        bench.report.compare_speedup(f"{mode}, against DuckDB", timing, peer_timing, target)
        timings = {label: bench.measure_best(f"{mode}, {label}", partial(run, c)) for label, c in other_inputs.items()}
        bench.report.check_peak_memory(timings["every key"], 512)


def measure_upsert_against_engines(bench: Bench) -> None:
    """an upsert of one key in fifty, against PyIceberg's upsert and Spark's MERGE"""
    writer, corrections = _create_warehouse(bench), _write_corrections(bench, 50)
    timings = {
        mode: bench.measure_best(f"icefs, {mode}", partial(_measure_upsert, bench, writer, mode, corrections))
        for mode in MODES
    }
    for peer, mode in ("spark", "copy-on-write"), ("spark", "merge-on-read"), ("pyiceberg", "copy-on-write"):
        options = [mode] if peer == "spark" else []
        peer_timing = _measure_peer_upsert(bench, peer, corrections, bench.orders.parquet_file, *options)
        bench.report.print_timing(f"{peer}, {mode}", Timing(peer_timing.seconds))
        bench.report.compare_speedup(f"{mode}, against {peer}", timings[mode], peer_timing, 2)
