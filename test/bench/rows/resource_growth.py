"""How the daemon's memory and CPU time grow with concurrency and with the size of a split table."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import Bench, assert_equal, measure_cpu, measure_parquet_mb, measure_time, run_shell
from data import ORDERS, Dataset, DatasetSpec, format_parquet_scan, make_sharded_spec
from harness.inotify import watch_opens
from report import Timing

SCALE_FACTORS = (1, 10)


def _insert_copies(bench: Bench, dataset: Dataset, source: Path, copy_count: int) -> Timing:
    mount = bench.start_mount()
    script = 'seq "$3" | xargs -P "$3" -I{} cp "$1" "$2/{}.parquet"'
    timing = measure_time(partial(run_shell, script, source, dataset.create_table(mount), str(copy_count)), mount)
    expected = tuple(copy_count * number for number in dataset.digest)
    assert_equal("icefs", dataset.compute_digest(format_parquet_scan(mount / "db/t")), expected)
    mount.stop()
    return timing


def measure_insert_memory(bench: Bench) -> None:
    """peak memory of Parquet inserts of one row group: 500,000 and 5,000,000 rows, then 2 and 20 files at once"""
    cases = [(500_000 * factor, 1, 512) for factor in SCALE_FACTORS] + [
        (1_000_000, 2 * factor, 1000) for factor in SCALE_FACTORS
    ]
    for unscaled_row_count, copy_count, limit_mb in cases:
        dataset = Dataset(ORDERS, bench.scale_count(unscaled_row_count, 10_000), bench.create_directory())
        source = dataset.write_file("input.parquet", f"format parquet, row_group_size {dataset.row_count}")
        label = f"{copy_count} at once, {dataset.row_count:,} rows each"
        bench.report.check_peak_memory(
            bench.measure_best(label, partial(_insert_copies, bench, dataset, source, copy_count)), limit_mb
        )


def _create_split_table(bench: Bench, dataset: Dataset, partition_field: str, *properties: str) -> Path:
    """Returns a warehouse in which partition_field was added to db/t after its rows were inserted."""
    writer = bench.start_mount()
    table = dataset.create_table(writer, is_partitioned=False)
    for assignment in properties:
        writer.ctl("db/t", f"set {assignment}")
    run_shell('cp "$1" "$2"', dataset.parquet_file, table)
    writer.ctl("db/t", f"add {partition_field}")
    writer.stop()
    return Path(writer.warehouse)


def _scan_table(bench: Bench, dataset: Dataset, warehouse: Path, cache_bytes: int) -> Timing:
    """Its output_mb is the size of each data file, times the number of times that the scan opened it."""
    mount = bench.start_mount(warehouse, "--cache-size", str(cache_bytes))
    expected = dataset.digest
    run_shell('ls "$1"', mount / "db/t")
    with watch_opens(warehouse / "db/t/data") as open_counts:
        timing = measure_cpu(
            lambda: assert_equal("icefs", dataset.compute_digest(format_parquet_scan(mount / "db/t")), expected), mount
        )
    mount.stop()
    return replace(timing, output_mb=sum(count * path.stat().st_size for path, count in open_counts.items()) / 1e6)


def measure_split_scan(bench: Bench) -> None:
    """CPU time and reads of a DuckDB scan of a split table that is 1.5 times --cache-size"""
    for factor in SCALE_FACTORS:
        dataset = Dataset(
            make_sharded_spec(100), bench.scale_count(500_000 * factor, 100_000), bench.create_directory()
        )
        warehouse = _create_split_table(
            bench, dataset, "shard", f"write.target-file-size-bytes={2 * dataset.row_count}"
        )
        stored_size = Timing(0, output_mb=measure_parquet_mb(warehouse))
        scan = partial(_scan_table, bench, dataset, warehouse)
        large_cache_timing = bench.measure_best(f"{factor}x, CPU with a cache that fits", partial(scan, 1 << 40))
        small_cache_timing = bench.measure_best(
            f"{factor}x, CPU with a smaller cache", partial(scan, int(measure_parquet_mb(warehouse) * 1e6 / 1.5))
        )
        bench.report.compare_time(
            f"{factor}x, CPU against a cache that fits", small_cache_timing, large_cache_timing, 4
        )
        bench.report.compare_output_size(
            f"{factor}x, data files read, against the table", small_cache_timing, stored_size, 2
        )


def _stat_first_hour(bench: Bench, warehouse: Path) -> Timing:
    mount = bench.start_mount(warehouse)
    first_hour = min((mount / "db/t").glob("placed_hour=*"))
    timing = measure_cpu(partial(run_shell, 'stat "$1"/*.parquet', first_hour), mount)
    mount.stop()
    return timing


def measure_hourly_split(bench: Bench) -> None:
    """CPU time of the first stat after add hours(placed), for ten times the rows over ten times the hours"""
    timings = []
    for factor in SCALE_FACTORS:
        seconds = bench.scale_count(876 * factor, 2) * 3600
        placed = ("timestamp", f"timestamp '2021-01-01' + to_seconds((hash(n, 3) % {seconds})::bigint)")
        dataset = Dataset(
            DatasetSpec(ORDERS.columns | {"placed": placed}),
            bench.scale_count(500_000 * factor),
            bench.create_directory(),
        )
        warehouse = _create_split_table(bench, dataset, "hours(placed)")
        timings.append(bench.measure_best(f"{factor}x, CPU", partial(_stat_first_hour, bench, warehouse)))
    bench.report.compare_time("CPU, against a tenth of the table", timings[1], timings[0], 12)
