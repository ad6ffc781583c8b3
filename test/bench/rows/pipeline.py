"""The steps of a daily pipeline, on a small and a large table, through the mount and through the command."""

import bz2
import lzma
import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pyarrow import orc, parquet

from bench import Bench, assert_equal, measure_time, run_shell
from data import ORDERS, Dataset, connect_duckdb, format_parquet_scan, quote_sql_string
from harness.mounts import Mount, run_icefs
from harness.spark import start_spark
from report import Timing
from rows.inserts import measure_peer_insert

SMALL_ROW_COUNT = 1000
ONE_IN_FIFTY = "customer < 18000"
FIRST_YEAR = "placed < '2022-01-01'"


class Statement(NamedTuple):
    label: str
    text: str
    setup: str = "# none"
    kept_rows: str = "true"
    """DuckDB's predicate for the rows that the table has afterwards."""
    peer_clause: str = ""
    """Makes DuckDB's COPY of the table do the same work."""


STATEMENTS = [
    Statement(
        "delete, copy-on-write",
        f"delete where {ONE_IN_FIFTY}",
        "set write.delete.mode=copy-on-write",
        f"not {ONE_IN_FIFTY}",
        f"where not {ONE_IN_FIFTY}",
    ),
    Statement(
        "delete, merge-on-read",
        f"delete where {ONE_IN_FIFTY}",
        "set write.delete.mode=merge-on-read",
        f"not {ONE_IN_FIFTY}",
        f"where not {ONE_IN_FIFTY}",
    ),
    Statement("delete of whole files", f"delete where {FIRST_YEAR}", kept_rows=f"not {FIRST_YEAR}"),
    Statement("sorted compact", "compact", "write ordered by customer", peer_clause="order by customer"),
    Statement("create branch", "create branch audit", "drop branch if exists audit"),
    Statement("fast-forward", "fast-forward audit", "create or replace branch audit at latest\nrollback loaded"),
    Statement("set not null", "alter column id set not null", "alter column id drop not null"),
]


def _list_datasets(bench: Bench, large_dataset: Dataset) -> dict[str, Dataset]:
    return {"small": Dataset(ORDERS, SMALL_ROW_COUNT, bench.create_directory()), "large": large_dataset}


def _create_table(bench: Bench, dataset: Dataset) -> Mount:
    """Uses a catalog that can rename tables."""
    mount = bench.start_mount(None, "--catalog", f"sqlite:{bench.create_directory()}/catalog.db")
    dataset.create_table(mount)
    return mount


def _check_rows(label: str, dataset: Dataset, table: Path, where: str = "true") -> None:
    expected = dataset.compute_digest(f"(from {quote_sql_string(dataset.parquet_file)} where {where})")
    assert_equal(label, dataset.compute_digest(format_parquet_scan(table)), expected)


def _measure_duckdb_copy(bench: Bench, query: str, options: str) -> Timing:
    output = quote_sql_string(bench.create_directory() / "output")
    return measure_time(partial(connect_duckdb().sql, f"copy ({query}) to {output} ({options})"))


def _format_stored_scan(mount: Mount) -> str:
    return f"read_parquet({quote_sql_string(f'{mount.warehouse}/**/*.parquet')}, hive_partitioning=false)"


def measure_row_statements(bench: Bench) -> None:
    """deletes, sorted compaction, branches and renames"""
    for size, dataset in _list_datasets(bench, bench.orders).items():
        mount = _create_table(bench, dataset)
        table = mount / "db/t"
        run_icefs("load", table, dataset.parquet_file)
        mount.ctl("db/t", "tag loaded")
        peer_timings = {
            clause: _measure_duckdb_copy(
                bench,
                f"select *, year(placed) placed_year from {_format_stored_scan(mount)} {clause}",
                "format parquet, compression zstd, partition_by (city, placed_year)",
            )
            for clause in {statement.peer_clause for statement in STATEMENTS} - {""}
        }
        interfaces = {"mount": lambda text, t=table: (t / ".ctl").write_text(text + "\n")}
        interfaces["command"] = partial(mount.ctl, "db/t")
        for statement in STATEMENTS:
            for interface, run in interfaces.items():
                mount.ctl("db/t", statement.setup)
                label = f"{size}: {statement.label}, {interface}"
                timing = bench.report.print_timing(label, measure_time(partial(run, statement.text)))
                _check_rows(label, dataset, table, statement.kept_rows)
                if statement.peer_clause and (size, interface) == ("large", "mount"):
                    bench.report.compare_speedup(
                        f"{statement.label}, against DuckDB", timing, peer_timings[statement.peer_clause], 2
                    )
                if statement.text == "compact":
                    mount.ctl("db/t", "alter table t create or replace tag latest")
                mount.ctl("db/t", "rollback loaded")
        bench.report.print_timing(f"{size}: rename, mount", measure_time(partial(table.rename, mount / "db/u")))
        bench.report.print_timing(f"{size}: rename, command", measure_time(partial(mount.ctl, "db/u", "rename to t")))


def measure_filtered_export(bench: Bench) -> None:
    """icefs cat with a predicate, some columns or a limit"""
    queries = {
        "one row in fifty": (["--where", ONE_IN_FIFTY], f"select * from {{}} where {ONE_IN_FIFTY}"),
        "one year": (["--where", FIRST_YEAR], f"select * from {{}} where {FIRST_YEAR}"),
        "two columns": (["--columns", "id,total"], "select id, total from {}"),
        "ten rows": (["--limit", "10"], "select * from {} limit 10"),
    }
    for size, dataset in _list_datasets(bench, bench.orders).items():
        mount, output_file = _create_table(bench, dataset), bench.create_directory() / "rows.csv"
        run_icefs("load", mount / "db/t", dataset.parquet_file)
        for label, (flags, query_template) in queries.items():
            query = query_template.format(_format_stored_scan(mount))
            command = [output_file, os.environ["ICEFS_BIN"], "cat", mount / "db/t", *flags]
            timing = bench.report.print_timing(
                f"{size}: {label}", measure_time(partial(run_shell, '"${@:2}" >"$1"', *command))
            )
            [(row_count,)] = connect_duckdb().sql(f"select count(*) from ({query})").fetchall()
            assert_equal(label, output_file.read_bytes().count(b"\n") - 1, row_count)
            if size == "large":
                peer_timing = _measure_duckdb_copy(bench, query, "format csv, header")
                bench.report.compare_speedup(f"{label}, against DuckDB", timing, peer_timing, 2)


def _write_inputs(dataset: Dataset, directory: Path) -> dict[str, Path]:
    paths = {name: directory / f"input.{name}" for name in ("orc", "csv.bz2", "csv.xz")}
    orc.write_table(parquet.read_table(dataset.parquet_file), paths["orc"], compression="zstd")
    paths["csv.bz2"].write_bytes(bz2.compress(dataset.text_file.read_bytes(), 1))
    paths["csv.xz"].write_bytes(lzma.compress(dataset.text_file.read_bytes(), preset=0))
    spark = start_spark(directory)
    avro_writer = spark.read.parquet(str(dataset.parquet_file)).coalesce(1).write
    avro_writer.format("org.apache.spark.sql.avro.AvroFileFormat").save(str(directory / "avro"))
    spark.stop()
    [paths["avro"]] = directory.glob("avro/part-*.avro")
    return {"csv": dataset.text_file, "json": dataset.write_file("input.json", "format json, array true")} | paths


class Load(NamedTuple):
    script: str
    """In this line of bash, $1 is the source and $2 the table."""
    setup: str = "# none"
    result_name: str | None = "t"
    """The name in the namespace that has the rows afterwards."""


COPY, LOAD = 'cp "$1" "$2"', '"$ICEFS_BIN" load "$2" "$1"'
OPTION_LOADS = {
    "standard input": Load('cat "$1" | "$ICEFS_BIN" load "$2" - --format csv'),
    "dry run": Load(f"{LOAD} --dry-run", result_name=None),
    "new table": Load('"$ICEFS_BIN" load "$2"2 "$1" --create --partition-by "city, years(placed)"', result_name="t2"),
    "overwrite by predicate": Load(f'{LOAD} --overwrite-where "id >= 0"'),
    "new column, cp": Load(COPY, "drop column remark; set icefs.merge-schema=true"),
    "new column, load": Load(f"{LOAD} --merge-schema", "drop column remark"),
    "branch, cp": Load('cp "$1" "$2@audit"', "create branch audit", "t@audit"),
    "branch, load": Load('"$ICEFS_BIN" load "$2@audit" "$1"', "create branch audit", "t@audit"),
}


def _time_load(bench: Bench, label: str, dataset: Dataset, source: Path, load: Load) -> Timing:
    mount = _create_table(bench, dataset)
    mount.ctl("db/t", load.setup)
    timing = measure_time(partial(run_shell, load.script, source, mount / "db/t"), mount)
    bench.report.print_timing(label, timing)
    if load.result_name:
        _check_rows(label, dataset, mount / f"db/{load.result_name}")
    mount.stop()
    return timing


def measure_loads(bench: Bench) -> None:
    """each input format and each option of icefs load, on a fifth of the orders"""
    large_dataset = Dataset(ORDERS, bench.orders.row_count // 5, bench.create_directory())
    for size, dataset in _list_datasets(bench, large_dataset).items():
        directory = bench.create_directory()
        for name, source in _write_inputs(dataset, directory).items():
            timing = _time_load(bench, f"{size}: {name}, cp", dataset, source, Load(COPY))
            _time_load(bench, f"{size}: {name}, load", dataset, source, Load(LOAD))
            if size == "large" and name in ("json", "orc"):
                peer = {"json": "duckdb", "orc": "pyarrow"}[name]
                peer_timing = measure_peer_insert(bench, peer, dataset, source)
                bench.report.compare_speedup(f"{name}, against {peer}", timing, peer_timing, 2)

        invalid_source = directory / "invalid.csv"
        run_shell("""awk '1; NR % 1000 == 2 { print "invalid" }' "$1" >"$2\"""", dataset.text_file, invalid_source)
        rejecting_load = Load(f'{LOAD} --max-errors 99999 --rejects "$1.rejects"')
        _time_load(bench, f"{size}: one reject in 1,000 rows", dataset, invalid_source, rejecting_load)
        for label, load in OPTION_LOADS.items():
            _time_load(bench, f"{size}: {label}", dataset, dataset.text_file, load)
