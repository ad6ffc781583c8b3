"""Large inserts."""

import shutil
from functools import partial
from pathlib import Path

from bench import Bench, assert_equal, measure_parquet_mb, measure_time, run_peer, run_shell
from data import DATASET_SPECS, Dataset, format_parquet_scan, make_sharded_spec
from report import Timing

PEERS = ["duckdb", "pyarrow", "polars", "pyiceberg"]


def measure_icefs_insert(bench: Bench, dataset: Dataset, source: Path, copy_count: int = 1) -> Timing:
    mount = bench.start_mount()
    table = dataset.create_table(mount)
    timing = measure_time(lambda: run_shell('cp "$1" "$2"', source, table), mount)
    timing.output_mb = measure_parquet_mb(table)
    assert_equal(
        "icefs", dataset.compute_digest(format_parquet_scan(table)), tuple(copy_count * part for part in dataset.digest)
    )
    mount.stop()
    return timing


def measure_peer_insert(bench: Bench, name: str, dataset: Dataset, source: str | Path) -> Timing:
    output_directory = bench.create_directory()
    timing, _ = run_peer(f"{name}_insert", dataset.describe_table(), source, output_directory)
    timing.output_mb = measure_parquet_mb(output_directory)
    assert_equal(name, dataset.compute_digest(format_parquet_scan(output_directory)), dataset.digest)
    shutil.rmtree(output_directory)
    return timing


def _measure_with_peers(
    bench: Bench, peer_names: list[str], dataset: Dataset, source: Path
) -> tuple[Timing, dict[str, Timing]]:
    print(f"  {dataset.row_count:,} rows in {source.stat().st_size / 1e6:.1f} MB")
    icefs_timing = bench.measure_best("icefs", partial(measure_icefs_insert, bench, dataset, source))
    return icefs_timing, {
        name: bench.measure_best(name, partial(measure_peer_insert, bench, name, dataset, source))
        for name in peer_names
    }


def _compare_with_all_peers(bench: Bench, source: Path) -> tuple[Timing, dict[str, Timing]]:
    icefs_timing, peer_timings = _measure_with_peers(bench, PEERS, bench.orders, source)
    fastest = min(peer_timings, key=lambda name: peer_timings[name].seconds)
    bench.report.compare_speedup(f"against the fastest peer, {fastest}", icefs_timing, peer_timings[fastest], 2)
    return icefs_timing, peer_timings


def measure_csv_insert(bench: Bench) -> None:
    """cp of CSV into 64 partitions"""
    icefs_timing, peer_timings = _compare_with_all_peers(bench, bench.orders.text_file)
    bench.report.check_peak_memory(icefs_timing, 512)
    bench.report.compare_output_size("output against DuckDB's", icefs_timing, peer_timings["duckdb"], 1.15)


def measure_parquet_insert(bench: Bench) -> None:
    """cp of Parquet into 64 partitions"""
    _compare_with_all_peers(bench, bench.orders.parquet_file)


def measure_single_partition_insert(bench: Bench) -> None:
    """cp of Parquet that fits one partition"""
    dataset = Dataset(make_sharded_spec(1), bench.orders.row_count, bench.create_directory())
    icefs_timing, peer_timings = _measure_with_peers(bench, ["pyiceberg"], dataset, dataset.parquet_file)
    bench.report.compare_speedup("against PyIceberg's append", icefs_timing, peer_timings["pyiceberg"], 5)


def measure_large_insert(bench: Bench) -> None:
    """cp of ten times the CSV"""
    dataset, source = bench.orders, bench.create_directory() / "large.csv"
    run_shell('{ cat "$1"; for _ in {2..10}; do tail -n +2 "$1"; done; } >"$2"', dataset.text_file, source)
    base_timing = bench.measure_best("icefs, the CSV", partial(measure_icefs_insert, bench, dataset, dataset.text_file))
    large_timing = bench.measure_best(
        f"icefs, {source.stat().st_size / 1e9:.1f} GB", partial(measure_icefs_insert, bench, dataset, source, 10)
    )
    bench.report.compare_time("against a tenth of the rows", large_timing, base_timing, 12)
    bench.report.check_peak_memory(large_timing, 512)


def measure_dataset_variants(bench: Bench) -> None:
    """cp of other kinds of text, against DuckDB alone"""
    for name, (spec, row_count) in DATASET_SPECS.items():
        dataset = Dataset(spec, bench.scale_count(row_count, 10), bench.create_directory())
        icefs_timing, peer_timings = _measure_with_peers(bench, ["duckdb"], dataset, dataset.text_file)
        bench.report.compare_speedup(f"{name}, against DuckDB", icefs_timing, peer_timings["duckdb"], 2)
