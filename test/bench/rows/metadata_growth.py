"""How metadata and its maintenance grow with a table's commits and a catalog's tables."""

import json
from functools import partial
from pathlib import Path

from bench import Bench, assert_equal, measure_cpu
from harness.mounts import Mount

COLUMNS = "(id bigint, name string, placed timestamptz)"
PURGE_COUNT = 10


def measure_metadata_mb(directory: Path) -> tuple[float, float]:
    """Returns the bytes and the disk blocks of everything in directory but data files."""
    stats = [path.stat() for path in directory.rglob("*") if path.suffix != ".parquet"]
    return sum(stat.st_size for stat in stats) / 1e6, sum(stat.st_blocks for stat in stats) * 512 / 1e6


def run_statement(mount: Mount, directory: str, statement: str) -> None:
    mount.write_file(f"{directory}/.ctl", statement + "\n")


def insert_rows(mount: Mount, table: str, ids: range) -> None:
    for value in ids:
        mount.write_file(f"db/{table}/{value}.csv", f"id,name,placed\n{value},n{value},2026-01-01T00:00:00Z\n")


def count_data_files(mount: Mount, table: str) -> int:
    return len(list((mount / f"db/{table}").glob("*.parquet")))


def measure_metadata_size(bench: Bench) -> None:
    """the metadata of one-row inserts, with default settings and no maintenance"""
    mount, report, small_count = bench.start_mount(), bench.report, bench.scale_count(500, 10)
    run_statement(mount, "db", f"create table t {COLUMNS}")
    directory, sizes = Path(mount.warehouse, "db/t"), []
    for ids in (range(small_count), range(small_count, 10 * small_count)):
        insert_rows(mount, "t", ids)
        assert_equal("the count of files", count_data_files(mount, "t"), ids.stop)
        size_mb, disk_mb = measure_metadata_mb(directory)
        report.print_value(f"{ids.stop} inserts", size_mb, "MB")
        sizes.append(report.print_value(f"{ids.stop} inserts, in disk blocks", disk_mb, "MB"))
    report.check_limit(f"metadata on disk after {10 * small_count} inserts", sizes[1], 100, "MB")
    report.check_growth("metadata on disk", *sizes, 12)
    for statement in ("compact", "expire older than 0s"):
        run_statement(mount, "db/t", statement)
    report.print_value("after compact and expire", measure_metadata_mb(directory)[1], "MB")


def measure_metadata_cleanup(bench: Bench) -> None:
    """remove orphans and purge on a table that has kept every metadata file, in a SQL catalog"""
    report, small_count = bench.report, bench.scale_count(150, 10)
    mount = bench.start_mount(None, "--catalog", f"sqlite:{bench.create_directory()}/catalog.db")
    properties = "'write.metadata.delete-after-commit.enabled'='false'"
    costs: dict[str, list[float]] = {"remove orphans": [], "purge": []}
    for commit_count in (small_count, 10 * small_count):
        table = f"t{commit_count}"
        run_statement(mount, "db", f"create table {table} {COLUMNS} tblproperties ({properties})")
        insert_rows(mount, table, range(commit_count))
        assert_equal("the count of files", count_data_files(mount, table), commit_count)
        report.print_value(f"{commit_count} inserts", measure_metadata_mb(Path(mount.warehouse, "db", table))[0], "MB")
        statements = {"remove orphans": (f"db/{table}", "remove orphans"), "purge": ("db", f"drop table {table} purge")}
        for name, arguments in statements.items():
            mount.stop()  # Only the smaller table's manifest lists would all be in memory.
            mount.start()
            seconds = measure_cpu(partial(run_statement, mount, *arguments), mount).seconds
            costs[name].append(report.print_value(f"{name}, {commit_count} inserts", seconds * 1000, "CPU ms"))
        assert_equal("the list of what the purge left", list(Path(mount.warehouse).glob("db/*")), [])
    for name, (base_cost, scaled_cost) in costs.items():
        report.check_growth(f"CPU ms of {name}", base_cost, scaled_cost, 15)


def measure_catalog_purge(bench: Bench) -> None:
    """purge and expire of one table among many"""
    mount, report, small_count = bench.start_mount(), bench.report, bench.scale_count(200, 2 * PURGE_COUNT)
    created_count = 0
    for table_count in (small_count, 10 * small_count):
        for index in range(created_count, table_count):
            run_statement(mount, "db", f"create table t{index} {COLUMNS}")
            insert_rows(mount, f"t{index}", range(2))
        created_count = table_count
        tables = [f"t{index}" for index in range(table_count - PURGE_COUNT, table_count)]
        statements = {
            "expire": [(f"db/{table}", "expire older than 0s") for table in tables],
            "purge": [("db", f"drop table {table} purge") for table in tables],
        }
        for name, calls in statements.items():
            timings = [measure_cpu(partial(run_statement, mount, *call), mount) for call in calls]
            seconds = sum(timing.seconds for timing in timings) / len(calls)
            report.print_value(f"{name} among {table_count} tables", seconds * 1000, "CPU ms")
            if table_count > small_count:
                report.check_limit(f"{name} among {table_count} tables", seconds, 0.27, "CPU s")
        assert_equal(
            "the list of purged tables that exist", [t for t in tables if Path(mount.warehouse, "db", t).exists()], []
        )


def measure_many_tables(bench: Bench) -> None:
    """the descriptors and memory of a daemon that has inserted into many tables of 200 columns"""
    mount, report, small_count = bench.start_mount(), bench.report, bench.scale_count(300, 10)
    columns = ", ".join(f"column_{index} string" for index in range(197))
    descriptor_counts, peaks_mb = [], []

    def fill_tables(indexes: range) -> None:
        for index in indexes:
            run_statement(mount, "db", f"create table t{index} {COLUMNS[:-1]}, {columns})")
            insert_rows(mount, f"t{index}", range(1))

    for indexes in (range(small_count), range(small_count, 10 * small_count)):
        timing = measure_cpu(partial(fill_tables, indexes), mount)
        status = json.loads((mount / ".meta/status.json").read_text())
        assert_equal("the count of commits", status["commits"], indexes.stop)
        report.print_value(f"{indexes.stop} tables, in memory", status["loaded_tables"], "tables")
        descriptor_count = len(list(Path(f"/proc/{status['pid']}/fd").iterdir()))
        descriptor_counts.append(report.print_value(f"{indexes.stop} tables", descriptor_count, "descriptors"))
        peaks_mb.append(report.print_value(f"{indexes.stop} tables", timing.peak_mb or 0, "MB peak"))
    report.check_growth("descriptors", *descriptor_counts, 2)
    report.check_growth("peak memory in MB", *peaks_mb, 2)
