"""Benchmarks icefs through real mounts against other tools, and checks that all give the same results."""

import argparse
import os
import platform
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench import Bench
from report import Report
from rows import (
    changes,
    inserts,
    listing,
    maintenance,
    metadata_growth,
    pipeline,
    reads,
    remote,
    resource_growth,
    upserts,
)

ROWS: dict[str, Callable[[Bench], None]] = {
    "csv": inserts.measure_csv_insert,
    "parquet": inserts.measure_parquet_insert,
    "one-partition": inserts.measure_single_partition_insert,
    "commits": changes.measure_commits,
    "writers": changes.measure_concurrent_writers,
    "find": listing.measure_find,
    "million": listing.measure_million_files,
    "query": reads.measure_query,
    "split": reads.measure_split_read,
    "cat": reads.measure_csv_export,
    "overwrite": changes.measure_overwrite,
    "upsert": upserts.measure_upsert,
    "rm": changes.measure_remove,
    "hdfs": remote.measure_hdfs_read,
    "s3": remote.measure_s3_read,
    "deletes": maintenance.measure_position_deletes,
    "compact": maintenance.measure_compaction,
    "statements": maintenance.measure_statements,
    "row-statements": pipeline.measure_row_statements,
    "cat-where": pipeline.measure_filtered_export,
    "loads": pipeline.measure_loads,
    "metadata": metadata_growth.measure_metadata_size,
    "cleanup": metadata_growth.measure_metadata_cleanup,
    "catalog": metadata_growth.measure_catalog_purge,
    "tables": metadata_growth.measure_many_tables,
    "memory": resource_growth.measure_insert_memory,
    "small-cache": resource_growth.measure_split_scan,
    "hourly": resource_growth.measure_hourly_split,
    "shapes": inserts.measure_dataset_variants,
    "large": inserts.measure_large_insert,
    "upsert-engines": upserts.measure_upsert_against_engines,
}
DEFAULT_ROWS = list(ROWS)[:-3]


def main() -> None:
    parser = argparse.ArgumentParser(prog="test/bench/run", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)} (default: all but the last 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies all counts of rows, files and commits")
    parser.add_argument(
        "--repeat", type=int, default=1, help="number of runs of each long timing; the fastest is reported"
    )
    parser.add_argument("--dir", type=Path, help="working directory, on the disk to measure (default: $TMPDIR)")
    options = parser.parse_args()
    if unknown_rows := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(unknown_rows)}")

    print(f"{os.cpu_count()} cores, {platform.platform()}, load {os.getloadavg()[0]:.1f}, scale {options.scale:g}")
    report = Report()
    with tempfile.TemporaryDirectory(prefix="icefs-bench-", dir=options.dir) as work_directory:
        bench = Bench(Path(work_directory).resolve(), options.scale, options.repeat, report)
        for name in options.rows or DEFAULT_ROWS:
            start_time = time.monotonic()
            report.start_row(name, ROWS[name].__doc__ or "")
            with bench.enter_row():
                ROWS[name](bench)
            print(f"  results are equal; the row took {time.monotonic() - start_time:.0f} s")
    report.print_summary()


if __name__ == "__main__":
    main()
