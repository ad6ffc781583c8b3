"""Deletes, compaction, start-up and statements."""

from functools import partial

from bench import Bench, assert_equal, measure_parquet_mb, measure_time, run_peer, run_shell
from data import ORDERS, Dataset, connect_duckdb, format_parquet_scan, quote_sql_string
from harness.mounts import Mount, run_icefs
from harness.spark import add_catalog, start_spark
from report import Timing
from rows.inserts import measure_peer_insert
from rows.listing import FILES_PER_PARTITION, generate_table
from rows.reads import find_latest_metadata_file, load_orders, time_first_read

# The latency target of an interactive command.
MAX_INTERACTIVE_SECONDS = 1.0

STATEMENTS = [
    "add column extra string",
    "rename column extra to remark",
    "drop column remark",
    "add bucket(8, id)",
    "drop bucket(8, id)",
    "set owner=bench",
    "tag before",
    "delete day=2020-01-02/region=r3",
    "truncate",
    "rollback before",
    "drop tag before",
    "expire older than 0s",
]


def measure_position_deletes(bench: Bench) -> None:
    """reading a table from which Spark has deleted one row in a hundred"""
    writer = load_orders(bench, bench.start_mount())
    writer.ctl("db/t", "set write.delete.mode=merge-on-read")
    spark = start_spark(bench.create_directory())
    catalog = add_catalog(spark, {"type": "hadoop", "warehouse": str(writer.warehouse)})
    spark.sql(f"delete from {catalog}.db.t where id % 100 = 0")
    spark.stop()

    icefs_timing = bench.measure_best("icefs, first read of every byte", partial(time_first_read, bench, writer))
    output_file = bench.create_directory() / "rows.parquet"
    peer_timing = bench.measure_best(
        "PyIceberg's scan", lambda: run_peer("pyiceberg_to_parquet", find_latest_metadata_file(writer), output_file)[0]
    )
    expected_digest = bench.orders.compute_digest(
        f"(from {quote_sql_string(bench.orders.parquet_file)} where id % 100 != 0)"
    )
    assert_equal("icefs", bench.orders.compute_digest(format_parquet_scan(writer / "db/t")), expected_digest)
    assert_equal("pyiceberg", bench.orders.compute_digest(quote_sql_string(output_file)), expected_digest)
    bench.report.compare_speedup(
        "first read, against PyIceberg's scan written as Parquet", icefs_timing, peer_timing, 2
    )


def _time_compaction(mount: Mount) -> Timing:
    timing = measure_time(lambda: (mount / "db/t/.ctl").write_text("compact\n"), mount)
    timing.output_mb = measure_parquet_mb(mount / "db/t@stored")
    return timing


def measure_compaction(bench: Bench) -> None:
    """compacting into a new spec, and compacting small files"""
    mount = load_orders(bench, bench.start_mount(), is_partitioned=False)
    mount.ctl("db/t", "add city; add years(placed)")
    stored_files_glob = f"{mount.warehouse}/db/t/data/*.parquet"
    peer_timing = bench.measure_best(
        "DuckDB, repartitioning", lambda: measure_peer_insert(bench, "duckdb", bench.orders, stored_files_glob)
    )
    icefs_timing = bench.report.print_timing("icefs, into 64 partitions", _time_compaction(mount))
    assert_equal("icefs", bench.orders.compute_digest(format_parquet_scan(mount / "db/t@stored")), bench.orders.digest)
    bench.report.compare_speedup("into a new spec, against DuckDB repartitioning", icefs_timing, peer_timing, 2)

    dataset = Dataset(ORDERS, 100, bench.create_directory())
    file_count = bench.scale_count(1000, 10)
    mount = bench.start_mount()
    table, content = dataset.create_table(mount, is_partitioned=False), dataset.text_file.read_bytes()
    for i in range(file_count):
        (table / f"{i}.csv").write_bytes(content)
    source = quote_sql_string(f"{mount.warehouse}/db/t/data/*.parquet")
    output_file = bench.create_directory() / "all.parquet"
    merge = partial(connect_duckdb().sql, f"copy (from {source}) to {quote_sql_string(output_file)} (compression zstd)")
    peer_timing = bench.report.print_timing("DuckDB, merging", measure_time(merge))
    icefs_timing = bench.report.print_timing(f"icefs, {file_count} files into one", _time_compaction(mount))
    assert_equal("the count of files", len(list(table.glob("*.parquet"))), 1)
    assert_equal(
        "icefs",
        dataset.compute_digest(format_parquet_scan(table)),
        dataset.compute_digest(quote_sql_string(output_file)),
    )
    bench.report.compare_speedup("small files, against DuckDB merging them", icefs_timing, peer_timing, 2)


def measure_statements(bench: Bench) -> None:
    """start-up, and each statement on a table of 100,000 files"""
    file_count = bench.scale_count(1000, 10) * FILES_PER_PARTITION
    warehouse, work_directory = generate_table(bench, file_count)[0], bench.create_directory()
    mount_point = work_directory / "mnt"
    flags = ["--cache-dir", work_directory / "cache", "--state-dir", work_directory / "state"]
    mount_timing = measure_time(lambda: run_icefs("mount", warehouse, mount_point, *flags))
    bench.add_cleanup(lambda: run_icefs("unmount", mount_point))
    bench.report.check_duration(
        "icefs mount", bench.report.print_timing("icefs mount", mount_timing), MAX_INTERACTIVE_SECONDS
    )

    def time_statement(statement: str) -> Timing:
        return bench.report.print_timing(
            statement, measure_time(lambda: (mount_point / "db/t/.ctl").write_text(statement + "\n"))
        )

    timings = {statement: time_statement(statement) for statement in STATEMENTS}
    assert_equal(
        "the count of files", int(run_shell('find "$1" -name "*.parquet" | wc -l', mount_point / "db/t")), file_count
    )
    slowest = max(timings, key=lambda statement: timings[statement].seconds)
    bench.report.check_duration(f"the slowest statement, {slowest}", timings[slowest], MAX_INTERACTIVE_SECONDS)
