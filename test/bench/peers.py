"""The workloads of the tools that icefs is compared with: python peers.py WORKLOAD ARGUMENT...

prepare_WORKLOAD does the untimed imports and setup, and returns the function to time. Each imports only the libraries
that it uses, so that other libraries do not add to its peak memory. Only PyIceberg and Spark commit, and none
calls fsync.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa
    from pyiceberg.table import Table

Work = Callable[[], object]
# Its callbacks run after the measurement.
_cleanup = ExitStack()
YEAR_KEY = "placed_year"
# An upsert leaves the resulting rows in this subdirectory of its output directory.
ROWS_DIRECTORY = "rows"


def _parse_description(description: str) -> tuple[dict[str, str], list[str]]:
    table = json.loads(description)
    return table["types"], table["keys"]


def _build_arrow_schema(types: dict[str, str]) -> pa.Schema:
    import pyarrow as pa

    types_by_name = {"bigint": pa.int64(), "int": pa.int32(), "double": pa.float64(), "varchar": pa.string()}
    types_by_name |= {"timestamp": pa.timestamp("us"), "decimal(12,2)": pa.decimal128(12, 2)}
    return pa.schema({name: types_by_name[type_name] for name, type_name in types.items()})


def _make_arrow_reader(types: dict[str, str], source: str) -> Callable[[], pa.Table]:
    from pyarrow import csv, orc, parquet

    if source.endswith(".orc"):
        return lambda: orc.read_table(source)
    if source.endswith(".parquet"):
        return lambda: parquet.read_table(source)
    options = csv.ConvertOptions(column_types=_build_arrow_schema(types), strings_can_be_null=True)
    return lambda: csv.read_csv(source, convert_options=options)


def _create_iceberg_table(description: str, output_directory: str) -> Table:
    from pyiceberg.catalog.sql import SqlCatalog

    types, keys = _parse_description(description)
    catalog = SqlCatalog(
        "bench", uri=f"sqlite:///{output_directory}/catalog.db", warehouse=f"file://{output_directory}"
    )
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", _build_arrow_schema(types))
    with table.update_spec() as spec:
        for key in keys:
            if key == YEAR_KEY:
                spec.add_field("placed", "year", "years")
            else:
                spec.add_identity(key)
    return table


def _format_duckdb_scan(description: str, source: str) -> str:
    from data import quote_sql_string

    types, _ = _parse_description(description)
    if source.endswith(".parquet"):
        return f"(select {', '.join(types)} from read_parquet({quote_sql_string(source)}, hive_partitioning=false))"
    if source.endswith((".jsonl", ".json")):
        layout = "array" if source.endswith(".json") else "newline_delimited"
        return f"read_json({quote_sql_string(source)}, format='{layout}', columns={types})"
    return f"""read_csv({quote_sql_string(source)}, header=true, auto_detect=false, escape='"', columns={types})"""


def prepare_duckdb_insert(description: str, source: str, output_directory: str) -> Work:
    return _prepare_duckdb_copy(description, _format_duckdb_scan(description, source), output_directory)


def prepare_duckdb_upsert(description: str, table_source: str, source: str, output_directory: str) -> Work:
    table = _format_duckdb_scan(description, table_source)
    changes = f"with changes as materialized (from {_format_duckdb_scan(description, source)})"
    merged = f"({changes} from {table} anti join changes using (id) union all from changes)"
    return _prepare_duckdb_copy(description, merged, f"{output_directory}/{ROWS_DIRECTORY}")


def _prepare_duckdb_copy(description: str, scan: str, output_directory: str) -> Work:
    from data import connect_duckdb, quote_sql_string

    _, keys = _parse_description(description)
    select = f"select *{f', year(placed) {YEAR_KEY}' if YEAR_KEY in keys else ''} from {scan}"
    options = f"format parquet, compression zstd, partition_by ({', '.join(keys)})"
    database = connect_duckdb()
    return lambda: database.sql(f"copy ({select}) to {quote_sql_string(output_directory)} ({options})")


def prepare_pyarrow_insert(description: str, source: str, output_directory: str) -> Work:
    from pyarrow import compute, dataset

    types, keys = _parse_description(description)
    read = _make_arrow_reader(types, source)
    write_options = dataset.ParquetFileFormat().make_write_options(compression="zstd")

    def write_dataset() -> None:
        rows = read()
        dataset.write_dataset(
            rows.append_column(YEAR_KEY, compute.year(rows["placed"])),
            output_directory,
            format="parquet",
            partitioning=keys,
            partitioning_flavor="hive",
            file_options=write_options,
            min_rows_per_group=100_000,  # avoids a row group for every small batch
        )

    return write_dataset


def prepare_polars_insert(description: str, source: str, output_directory: str) -> Work:
    import polars as pl

    types, keys = _parse_description(description)
    types_by_name = {"bigint": pl.Int64, "int": pl.Int32, "double": pl.Float64, "varchar": pl.String}
    schema = {
        name: (types_by_name | {"timestamp": pl.Datetime("us")}).get(t, pl.Decimal(12, 2)) for name, t in types.items()
    }
    scan = pl.scan_parquet(source) if source.endswith(".parquet") else pl.scan_csv(source, schema=schema)
    rows = scan.with_columns(pl.col("placed").dt.year().alias(YEAR_KEY))
    return lambda: rows.sink_parquet(pl.PartitionBy(output_directory, key=keys), compression="zstd", mkdir=True)


def prepare_pyiceberg_insert(description: str, source: str, output_directory: str) -> Work:
    table = _create_iceberg_table(description, output_directory)
    read = _make_arrow_reader(_parse_description(description)[0], source)
    return lambda: table.append(read())


def prepare_pyiceberg_upsert(description: str, table_source: str, source: str, output_directory: str) -> Work:
    from pyarrow import parquet

    types, _ = _parse_description(description)
    table = _create_iceberg_table(description, output_directory)
    table.append(_make_arrow_reader(types, table_source)())
    read = _make_arrow_reader(types, source)
    rows_directory = f"{output_directory}/{ROWS_DIRECTORY}"
    _cleanup.callback(lambda: parquet.write_to_dataset(table.scan().to_arrow(), rows_directory))
    return lambda: table.upsert(read(), ["id"])


def prepare_spark_upsert(description: str, table_source: str, source: str, output_directory: str, mode: str) -> Work:
    """Times a second MERGE after a rollback, so that the JVM is warm."""
    from harness.spark import add_catalog, start_spark

    spark = start_spark(Path(output_directory), has_tiny_jobs=False)
    catalog = add_catalog(spark, {"type": "hadoop", "warehouse": f"{output_directory}/iceberg"})
    rows, table = spark.read.parquet(table_source), f"{catalog}.db.t"
    keys = ", ".join(_parse_description(description)[1]).replace(YEAR_KEY, "years(placed)")
    properties = f"tblproperties ('write.merge.mode'='{mode}')"
    spark.sql(f"create table {table} using iceberg partitioned by ({keys}) {properties} as from {{rows}}", rows=rows)
    spark.sql(f"alter table {table} create tag loaded")
    spark.read.csv(source, rows.schema, header=True, escape='"').createOrReplaceTempView("changes")
    merge = f"merge into {table} t using changes s on t.id = s.id "
    merge += "when matched then update set * when not matched then insert *"
    spark.sql(merge)
    spark.sql(f"call {catalog}.system.set_current_snapshot(table => 'db.t', ref => 'loaded')")
    _cleanup.callback(lambda: spark.table(table).write.parquet(f"{output_directory}/{ROWS_DIRECTORY}"))
    return lambda: spark.sql(merge)


def prepare_pyiceberg_commits(description: str, source: str, output_directory: str, commit_count: str) -> Work:
    """The workload's result is the duration of each commit in seconds, as JSON."""
    insert = prepare_pyiceberg_insert(description, source, output_directory)
    return lambda: json.dumps([_measure_time(insert)[0] for _ in range(int(commit_count))])


def prepare_pyiceberg_plan(metadata_file: str) -> Work:
    import pyiceberg.io.pyarrow  # noqa: F401 (otherwise imported lazily, in the timed function)
    from pyiceberg.table import StaticTable

    return lambda: len(list(StaticTable.from_metadata(metadata_file).scan().plan_files()))


def prepare_pyiceberg_to_csv(metadata_file: str, output_file: str) -> Work:
    import pyiceberg.io.pyarrow  # noqa: F401
    from pyarrow import csv
    from pyiceberg.table import StaticTable

    return lambda: csv.write_csv(StaticTable.from_metadata(metadata_file).scan().to_arrow(), output_file)


def prepare_pyiceberg_to_parquet(metadata_file: str, output_file: str) -> Work:
    import pyiceberg.io.pyarrow  # noqa: F401
    from pyarrow import parquet
    from pyiceberg.table import StaticTable

    return lambda: parquet.write_table(
        StaticTable.from_metadata(metadata_file).scan().to_arrow(), output_file, compression="zstd"
    )


def prepare_duckdb_to_csv(files_glob: str, output_file: str) -> Work:
    from data import connect_duckdb, quote_sql_string

    database, scan = connect_duckdb(), f"read_parquet({quote_sql_string(files_glob)}, hive_partitioning=false)"
    return lambda: database.sql(f"copy (from {scan}) to {quote_sql_string(output_file)} (header)")


def _measure_time(work: Work) -> tuple[float, object]:
    start_time = time.perf_counter()
    result = work()
    return time.perf_counter() - start_time, result


if __name__ == "__main__":
    seconds, result = _measure_time(globals()[f"prepare_{sys.argv[1]}"](*sys.argv[2:]))
    peak_kib = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    _cleanup.close()
    print(json.dumps({"seconds": seconds, "peak_mb": peak_kib * 1024 / 1e6, "result": str(result)}))
