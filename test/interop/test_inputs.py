"""Files from other writers are inserted exactly, and other readers parse icefs's text output correctly."""

import datetime as dt
import os
import shutil
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession

from harness import sort_rows
from harness.mounts import Mount
from harness.readers import connect_duckdb, read_sorted_rows

FLAT_COLUMNS = "id bigint, s string, x double, price decimal(12,2), day date, ts timestamp, ok boolean"
NESTED_COLUMNS = (
    f"{FLAT_COLUMNS}, tags array<int>, attrs map<string, double>, home struct<city: string, zips: array<bigint>>"
)
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "s": pa.string(),
        "x": pa.float64(),
        "price": pa.decimal128(12, 2),
        "day": pa.date32(),
        "ts": pa.timestamp("us", "UTC"),
        "ok": pa.bool_(),
        "tags": pa.list_(pa.int32()),
        "attrs": pa.map_(pa.string(), pa.float64()),
        "home": pa.struct({"city": pa.string(), "zips": pa.list_(pa.int64())}),
    }
)
STRINGS = ["plain", 'a "quoted", word', "two\nlines", "张三 é 😀", "back\\slash", "NULL", None]
ROWS = pa.Table.from_pylist(
    [
        {
            "id": i,
            "s": STRINGS[i % 7],
            "x": [0.1, -1e300, 1 / 3, 5e-324, None][i % 5],
            "price": Decimal(i * 1001 - 5000) / 100 if i % 4 else None,
            "day": dt.date(1969, 12, 25) + dt.timedelta(i),
            "ts": dt.datetime(1969, 12, 31, 23, tzinfo=dt.UTC) + dt.timedelta(minutes=7 * i, microseconds=i % 3),
            "ok": [True, False, None][i % 3],
            "tags": [[i, None], [], None][i % 3],
            "attrs": [[("a", 1.5), ("b", None)], None][i % 2],
            "home": [{"city": STRINGS[i % 7], "zips": [i]}, {"city": None, "zips": None}, None][i % 3],
        }
        for i in range(300)
    ],
    SCHEMA,
)
FLAT_ROWS = ROWS.select(range(7))

Writer = Callable[[Path], object]


def make_duckdb_writer(rows: pa.Table, options: str) -> Writer:
    def write(path: Path) -> None:
        with connect_duckdb() as connection:
            connection.register("source", rows)
            connection.execute(f"copy source to ? ({options})", [str(path)])

    return write


def make_pyarrow_writer(**options: object) -> Writer:
    return lambda path: pq.write_table(ROWS.select(SCHEMA.names[::-1]), path, row_group_size=100, **options)


def write_with_nanoseconds(path: Path) -> None:
    pq.write_table(ROWS.set_column(5, "TS", ROWS["ts"].cast(pa.timestamp("ns", "UTC"))), path)


def assert_table_rows(table: Path, rows: pa.Table) -> None:
    assert read_sorted_rows(table, *rows.column_names) == sort_rows(row.values() for row in rows.to_pylist())


WRITERS: dict[str, tuple[pa.Table, Writer]] = {
    **{
        f"{c}.parquet": (ROWS, make_pyarrow_writer(compression=c))
        for c in ("none", "snappy", "gzip", "brotli", "lz4", "zstd")
    },
    "int96.parquet": (ROWS, make_pyarrow_writer(use_deprecated_int96_timestamps=True, use_compliant_nested_type=False)),
    "v2pages.parquet": (ROWS, make_pyarrow_writer(data_page_version="2.0", store_decimal_as_integer=True)),
    "nanoseconds.parquet": (ROWS, write_with_nanoseconds),
    "duckdb.parquet": (ROWS, make_duckdb_writer(ROWS, "format parquet, parquet_version v2, field_ids {id: 2, s: 1}")),
    "polars.parquet": (ROWS, lambda path: pl.from_arrow(ROWS).write_parquet(path)),
    "duckdb.csv.gz": (FLAT_ROWS, make_duckdb_writer(FLAT_ROWS, "header")),
    "duckdb.txt.zst": (
        FLAT_ROWS,
        make_duckdb_writer(FLAT_ROWS, "format csv, header false, delimiter '|', compression zstd"),
    ),
    "duckdb.jsonl": (ROWS, make_duckdb_writer(ROWS, "format json")),
    "pyarrow.csv": (FLAT_ROWS, lambda path: pyarrow.csv.write_csv(FLAT_ROWS, path)),
    "polars.tsv": (FLAT_ROWS, lambda path: pl.from_arrow(FLAT_ROWS).write_csv(path, separator="\t")),
    "polars.ndjson": (FLAT_ROWS, lambda path: pl.from_arrow(FLAT_ROWS).write_ndjson(path)),
    "pandas.csv": (FLAT_ROWS, lambda path: FLAT_ROWS.to_pandas().to_csv(path, index=False, encoding="utf-8-sig")),
    "pandas_index.csv": (FLAT_ROWS, lambda path: FLAT_ROWS.to_pandas().to_csv(path)),
    "pandas_index.tsv": (FLAT_ROWS, lambda path: FLAT_ROWS.to_pandas().to_csv(path, sep="\t")),
    "duckdb_tabs.tsv": (FLAT_ROWS, make_duckdb_writer(FLAT_ROWS, "format csv, delimiter '\t'")),
    "pandas.parquet": (FLAT_ROWS, lambda path: FLAT_ROWS.to_pandas().to_parquet(path)),
}


def test_file_of_each_writer_is_inserted_exactly(mnt: Mount, tmp_path: Path, subtests: pytest.Subtests) -> None:
    for i, (name, (rows, write)) in enumerate(WRITERS.items()):
        with subtests.test(name):
            write(tmp_path / name)
            mnt.ctl("db", f"create table t{i} ({NESTED_COLUMNS if rows is ROWS else FLAT_COLUMNS}) partitioned by (ok)")
            shutil.copy(tmp_path / name, mnt / f"db/t{i}")
            assert_table_rows(mnt / f"db/t{i}", rows)


def test_spark_files_are_inserted_exactly(mnt: Mount, spark: SparkSession, tmp_path: Path) -> None:
    pq.write_table(ROWS, tmp_path / "rows.parquet")
    data_frame = spark.read.parquet(str(tmp_path / "rows.parquet"))
    spark.conf.set("spark.sql.parquet.writeLegacyFormat", "true")
    try:
        data_frame.write.parquet(str(tmp_path / "legacy"))
    finally:
        spark.conf.unset("spark.sql.parquet.writeLegacyFormat")
    timestamp_format = "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX"
    data_frame.select(FLAT_ROWS.column_names).write.csv(
        str(tmp_path / "text"), escape='"', timestampFormat=timestamp_format
    )
    data_frame.select(FLAT_ROWS.column_names).write.csv(str(tmp_path / "backslashes"), timestampFormat=timestamp_format)
    for name, rows in {"legacy": ROWS, "text": FLAT_ROWS, "backslashes": FLAT_ROWS}.items():
        mnt.ctl("db", f"create table {name} ({NESTED_COLUMNS if rows is ROWS else FLAT_COLUMNS})")
        for file in (tmp_path / name).glob("part-*"):
            shutil.copy(file, mnt / f"db/{name}")
        assert_table_rows(mnt / f"db/{name}", rows)


def test_spark_legacy_calendar_dates_are_rebased(mnt: Mount, spark: SparkSession, tmp_path: Path) -> None:
    days = [dt.date(1, 1, 1), dt.date(1000, 2, 28), dt.date(1000, 3, 1), dt.date(1582, 10, 4), dt.date(1582, 10, 15)]
    spark.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", "LEGACY")
    try:
        values = ", ".join(f"(date'{day}')" for day in days)
        spark.sql(f"select * from values {values} t(d)").coalesce(1).write.parquet(str(tmp_path / "old"))
    finally:
        spark.conf.unset("spark.sql.parquet.datetimeRebaseModeInWrite")
    mnt.ctl("db", "create table t (d date)")
    shutil.copy(next((tmp_path / "old").glob("part-*")), mnt / "db/t")
    assert read_sorted_rows(mnt / "db/t", "d") == sort_rows((day,) for day in days)


def test_hive_textfile_is_inserted_exactly(mnt: Mount, spark: SparkSession, tmp_path: Path) -> None:
    spark.sql(
        f"""insert overwrite directory '{tmp_path}/hive' stored as textfile
        select 1, '"a', array(1, null), map('k', array('x', 'y')), named_struct('b', X'00ff', 'd', date'2021-03-04')
        union all select 2, '', array(), null, null"""
    )
    columns = "id int, s string, l array<int>, m map<string, array<string>>, t struct<b: binary, d: date>"
    mnt.ctl("db", f"create table t ({columns})")
    for file in (tmp_path / "hive").glob("part-*"):
        shutil.copy(file, mnt / "db/t")
    assert read_sorted_rows(mnt / "db/t", "id", "s", "l", "m", "t") == [
        (1, '"a', [1, None], [("k", ["x", "y"])], {"b": b"\x00\xff", "d": dt.date(2021, 3, 4)}),
        (2, "", [], None, None),
    ]


def test_text_output_round_trips_through_icefs_and_pyarrow(mnt: Mount, tmp_path: Path) -> None:
    pq.write_table(ROWS, tmp_path / "rows.parquet")
    properties = "'icefs.csv.delimiter'=';', 'icefs.csv.null'='NULL', 'icefs.csv.decimal'='comma'"
    for name in ("t", "csv", "jsonl"):
        mnt.ctl(
            "db", f"create table {name} ({NESTED_COLUMNS}) tblproperties ({properties}, 'icefs.timezone'='Asia/Tokyo')"
        )
    shutil.copy(tmp_path / "rows.parquet", mnt / "db/t")
    for name in ("csv", "jsonl"):
        shutil.copyfile(mnt / f"db/t/.rows.{name}", mnt / f"db/{name}/back.{name}")
        assert_table_rows(mnt / f"db/{name}", ROWS)

    options = pyarrow.csv.ConvertOptions(
        column_types=FLAT_ROWS.schema,
        include_columns=FLAT_ROWS.column_names,
        null_values=[""],
        strings_can_be_null=True,
    )
    parse_options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    actual = pyarrow.csv.read_csv(
        os.fspath(mnt / "db/t/.rows.csv"), parse_options=parse_options, convert_options=options
    )
    assert actual.sort_by("id").equals(FLAT_ROWS)
