"""Every type, inserted through a mount, is read back equal by other engines, with and without filters."""

import datetime as dt
import math
import operator
import random
import uuid
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import expressions
from pyiceberg.table import StaticTable
from pyspark.sql import SparkSession

from harness.mounts import Mount, Mounter
from harness.readers import connect_duckdb, list_data_files, read_duckdb, read_file, read_polars, read_pyarrow
from harness.spark import add_catalog, query_sorted_rows

LONG_PREFIX = "a prefix of sixteen and more "
TIMESTAMPS = [dt.datetime(1900, 1, 1), dt.datetime(1969, 12, 31, 23, 59, 59, 999999), dt.datetime(2024, 2, 29, 12)]
TIMESTAMPS.append(dt.datetime(9999, 12, 31, 23, 59, 59, 999999))
POINT_TYPE = pa.struct({"x": pa.int32(), "tags": pa.list_(pa.string())})

# Each column's type in icefs and in Arrow, and its values, in ascending order.
Columns = dict[str, tuple[str, pa.DataType, list[object]]]
FLAT_COLUMNS: Columns = {
    "flag": ("boolean", pa.bool_(), [False, True]),
    "small": ("int", pa.int32(), [-(2**31), -1, 0, 2**31 - 1]),
    "big": ("bigint", pa.int64(), [-(2**63), -1, 2**32, 2**63 - 1]),
    "single": ("float", pa.float32(), [-math.inf, -1.5, 0.25, math.inf]),
    "real": ("double", pa.float64(), [-1e300, 5e-324, 0.1, math.inf]),
    "d9": ("decimal(9,2)", pa.decimal128(9, 2), [Decimal(d) for d in ("-9999999.99", "-1.28", "0.00", "1.28")]),
    "d18": ("decimal(18,3)", pa.decimal128(18, 3), [Decimal(d) for d in ("-32.768", "-0.001", "999999999999999.999")]),
    "d38": ("decimal(38,1)", pa.decimal128(38, 1), [Decimal(d) for d in (f"-{'9' * 37}.9", "-0.1", f"{'9' * 37}.9")]),
    "day": ("date", pa.date32(), [timestamp.date() for timestamp in TIMESTAMPS]),
    "ntz": ("timestamp_ntz", pa.timestamp("us"), [*TIMESTAMPS]),
    "tz": ("timestamp", pa.timestamp("us", "UTC"), [timestamp.replace(tzinfo=dt.UTC) for timestamp in TIMESTAMPS]),
    "text": (
        "string",
        pa.string(),
        ["", LONG_PREFIX + "a", LONG_PREFIX + "b", "北京" * 99, "\ud7ff" * 20, "\U0010ffff" * 200],
    ),
    "blob": ("binary", pa.binary(), [b"", b"\x7f" * 20, b"\x80" + b"\xff" * 20, b"\xff" * 200]),
}
NESTED_COLUMNS: Columns = {
    "numbers": ("array<bigint>", pa.list_(pa.int64()), [[], [None], [1, None, 3]]),
    "grid": ("array<array<string>>", pa.list_(pa.list_(pa.string())), [[[]], [None, ["a", None], []], [["b"]]]),
    "point": ("struct<x: int, tags: array<string>>", POINT_TYPE, [{"x": None, "tags": None}, {"x": 7, "tags": ["t"]}]),
    "named": (
        "map<string, struct<x: int, tags: array<string>>>",
        pa.map_(pa.string(), POINT_TYPE),
        [[], [("a", None), ("b", {"x": 1, "tags": []})]],
    ),
    "lookup": ("map<int, double>", pa.map_(pa.int32(), pa.float64()), [[], [(1, None), (2, 0.5)]]),
}
UUIDS = [uuid.UUID(first * 8 + "-0000-4000-8000-000000000000") for first in "178f"]
FIXED_LENGTH_COLUMNS: Columns = {
    "uid": ("uuid", pa.uuid(), [value.bytes for value in UUIDS]),
    "three": ("fixed[3]", pa.binary(3), [b"\0\0\0", b"\x7f\xff\xff", b"\x80\0\0", b"\xff\xff\xff"]),
}
NON_SPARK_COLUMNS: Columns = {
    "clock": ("time", pa.time64("us"), [dt.time(), dt.time(12), dt.time(23, 59, 59, 999999)]),
    "nanos": ("timestamp_ns", pa.timestamp("ns"), [-1, 1, 2**63 - 1]),
    "nanos_tz": ("timestamptz_ns", pa.timestamp("ns", "UTC"), [-1, 1, 2**63 - 1]),
}
COMPARISONS = {
    "=": (operator.eq, expressions.EqualTo),
    "<=": (operator.le, expressions.LessThanOrEqual),
    ">": (operator.gt, expressions.GreaterThan),
}


def generate_rows(columns: Columns) -> pa.Table:
    """Returns rows in eight partitions. Most have few values of each column, so that their bounds are tight."""
    rng = random.Random(0)
    parts = [part for part in range(8) for _ in range(200 if part % 2 else 9)]
    arrays = {"id": pa.array(range(len(parts)), pa.int32()), "part": pa.array(parts, pa.int32())}
    for name, (_, arrow_type, values) in columns.items():
        choices = [values[:1], values[:2], values[1:2], [*values[1:3], None], values[-1:], values[-2:], [None]]
        choices.append([*values, None])
        arrays[name] = pa.array([rng.choice(choices[part]) for part in parts], arrow_type)
    return pa.table(arrays)


class TableFactory:
    """Creates tables in one mount, and has the catalog name that Spark uses for them."""

    def __init__(self, mount: Mount, catalog: str) -> None:
        self.mount = mount
        self.catalog = catalog

    def create_table(self, name: str, columns: Columns, clauses: str = "partitioned by (part)") -> Path:
        column_list = ", ".join(f"`{column}` {spec[0]}" for column, spec in columns.items())
        self.mount.ctl("db", f"create table {name} (id int, part int, {column_list}) {clauses}")
        return self.mount / f"db/{name}"

    def create_filled_table(self, name: str, columns: Columns, clauses: str = "partitioned by (part)") -> pa.Table:
        rows = generate_rows(columns)
        pq.write_table(rows, self.create_table(name, columns, clauses) / "rows.parquet")
        return rows

    def load_with_pyiceberg(self, name: str) -> StaticTable:
        metadata = Path(self.mount.warehouse, "db", name, "metadata")
        version_hint = (metadata / "version-hint.text").read_text().strip()
        return StaticTable.from_metadata(str(metadata / f"v{version_hint}.metadata.json"))


@pytest.fixture(scope="module")
def tables(module_mount: Mounter, spark: SparkSession, tmp_path_factory: pytest.TempPathFactory) -> TableFactory:
    warehouse = tmp_path_factory.mktemp("warehouse")
    mount = module_mount(warehouse)
    (mount / "db").mkdir()
    return TableFactory(mount, add_catalog(spark, {"type": "hadoop", "warehouse": str(warehouse)}))


def assert_tables_equal(actual: pa.Table, expected: pa.Table) -> None:
    actual = actual.select(expected.column_names).cast(expected.schema).sort_by("id")
    for name in expected.column_names:
        assert actual[name].equals(expected[name]), name


def generate_filters(columns: Columns, rows: pa.Table) -> Iterator[tuple[str, str, object, int]]:
    """Yields comparisons with each value of each column, and the number of matching rows."""
    for name, (_, arrow_type, values) in columns.items():
        column_values = rows[name].drop_null().to_pylist()
        for value in pa.array(values, arrow_type).to_pylist():
            for symbol, (compare, _) in COMPARISONS.items():
                yield name, symbol, value, sum(compare(cell, value) for cell in column_values)


def format_spark_literal(value: object, sql_type: str) -> str:
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    return f"cast('{value}' as {'string' if sql_type == 'uuid' else sql_type})"


def count_with_spark(spark: SparkSession, table: str, conditions: list[str]) -> dict[str, int]:
    """Counts with one scan for each condition, so that each prunes files and row groups."""
    scans = " union all ".join(f"select {i} n from {table} where {condition}" for i, condition in enumerate(conditions))
    matched_indexes = [n for (n,) in query_sorted_rows(spark, scans)]
    return {condition: matched_indexes.count(i) for i, condition in enumerate(conditions)}


def test_every_type_is_read_back_equal(tables: TableFactory, spark: SparkSession) -> None:
    rows = tables.create_filled_table("everything", FLAT_COLUMNS | NESTED_COLUMNS)
    assert_tables_equal(spark.table(f"{tables.catalog}.db.everything").toArrow(), rows)
    # PyIceberg rebuilds a map of structs without its nulls, regardless of the writer.
    assert_tables_equal(tables.load_with_pyiceberg("everything").scan().to_arrow(), rows.drop_columns("named"))
    for read in (read_pyarrow, read_duckdb, read_polars):
        assert_tables_equal(read(tables.mount / "db/everything"), rows)


def test_bounds_hide_no_row_from_spark(tables: TableFactory, spark: SparkSession) -> None:
    columns = FLAT_COLUMNS | FIXED_LENGTH_COLUMNS
    rows = tables.create_filled_table("for_spark", columns)
    table = f"{tables.catalog}.db.for_spark"
    assert_tables_equal(spark.table(table).toArrow(), rows.drop_columns("uid"))
    for name, (sql_type, _, _) in columns.items():
        expected = {f"{name} is null": rows[name].null_count}
        for _, symbol, value, count in generate_filters({name: columns[name]}, rows):
            if symbol == "=" or name == "text":
                expected[f"{name} {symbol} {format_spark_literal(value, sql_type)}"] = count
        assert count_with_spark(spark, table, list(expected)) == expected


def test_bounds_hide_no_row_from_pyiceberg(tables: TableFactory) -> None:
    rows = tables.create_filled_table(
        "for_python",
        FLAT_COLUMNS | FIXED_LENGTH_COLUMNS | NON_SPARK_COLUMNS,
        "partitioned by (part) tblproperties ('format-version'='3')",
    )
    table = tables.load_with_pyiceberg("for_python")
    assert_tables_equal(table.scan().to_arrow(), rows)
    # PyIceberg has no literals for nanoseconds, infinities or Arrow's uuids.
    for name, symbol, value, count in generate_filters(
        FLAT_COLUMNS | {"three": FIXED_LENGTH_COLUMNS["three"], "clock": NON_SPARK_COLUMNS["clock"]}, rows
    ):
        if value not in (math.inf, -math.inf):
            scan = table.scan(COMPARISONS[symbol][1](name, value), selected_fields=("id",))
            assert scan.to_arrow().num_rows == count, (name, symbol, value)
    assert len(list(table.scan(expressions.EqualTo("small", 2**31 - 1)).plan_files())) == 3


def test_footers_hide_no_row_from_duckdb(tables: TableFactory) -> None:
    columns = FLAT_COLUMNS | FIXED_LENGTH_COLUMNS
    rows = tables.create_filled_table("for_duckdb", columns)
    files = [str(path) for path in list_data_files(tables.mount / "db/for_duckdb")]
    with connect_duckdb() as connection:
        for name, symbol, value, count in generate_filters(columns, rows):
            query = f'select count(*) from read_parquet(?) where "{name}" {symbol} ?'
            assert connection.execute(query, [files, value]).fetchall() == [(count,)], (name, symbol, value)


def test_nan_zero_and_fields_of_structs_are_found(tables: TableFactory, spark: SparkSession) -> None:
    columns = {"real": FLAT_COLUMNS["real"], "point": NESTED_COLUMNS["point"]}
    rows = {
        "id": range(5),
        "part": [0, 0, 1, 2, 3],
        "real": [1.0, math.nan, math.nan, -0.0, 0.0],
        "point": pa.array([None, {"x": 7}, {"x": None}, {"x": 8}, None], POINT_TYPE),
    }
    pq.write_table(pa.table(rows), tables.create_table("odd", columns) / "rows.parquet")
    expected = {"real = double('NaN')": 2, "real = 1": 1, "real < 1": 2, "point.x = 7": 1, "point.x is null": 3}
    assert count_with_spark(spark, f"{tables.catalog}.db.odd", list(expected)) == expected
    table = tables.load_with_pyiceberg("odd")
    assert table.scan(expressions.IsNaN("real")).to_arrow().num_rows == 2
    assert [str(value) for value in table.scan().to_arrow().sort_by("id")["real"].to_pylist()[3:]] == ["-0.0", "0.0"]
    assert read_pyarrow(tables.mount / "db/odd").num_rows == 5
    with connect_duckdb() as connection:
        query = f"select count(*) from '{tables.mount / 'db/odd'}/*/*.parquet' where real > 1"
        assert connection.execute(query).fetchall() == [(2,)]


FileWriter = Callable[[pa.Table, Path, SparkSession], object]


def make_pyarrow_writer(**options: object) -> FileWriter:
    return lambda rows, path, _: pq.write_table(rows, path, data_page_size=200, write_batch_size=50, **options)


def make_duckdb_writer(options: str) -> FileWriter:
    def write(rows: pa.Table, path: Path, _: SparkSession) -> None:
        with connect_duckdb() as connection:
            connection.register("source", rows).execute(f"copy source to '{path}' ({options})")

    return write


def write_with_legacy_spark(rows: pa.Table, path: Path, spark: SparkSession) -> None:
    """Writes as Hive and Impala do: INT96, decimals as bytes, older lists and maps, and Hadoop's LZ4."""
    pq.write_table(rows, path)
    spark.conf.set("spark.sql.parquet.writeLegacyFormat", "true")
    try:
        spark.read.parquet(str(path)).coalesce(1).write.parquet(str(path.parent / "spark"), compression="lz4")
    finally:
        spark.conf.unset("spark.sql.parquet.writeLegacyFormat")
    next(path.parent.glob("spark/*.parquet")).replace(path)


ENCODINGS = {"flag": "RLE", "big": "DELTA_BINARY_PACKED", "small": "DELTA_BINARY_PACKED", "real": "BYTE_STREAM_SPLIT"}
ENCODINGS |= {"text": "DELTA_BYTE_ARRAY", "d38": "DELTA_BYTE_ARRAY", "blob": "DELTA_LENGTH_BYTE_ARRAY"}
WRITERS: dict[str, FileWriter] = {
    "pyarrow": make_pyarrow_writer(row_group_size=300),
    "pyarrow_v2": make_pyarrow_writer(data_page_version="2.0", use_dictionary=False, column_encoding=ENCODINGS),
    "pyarrow_old": make_pyarrow_writer(
        version="1.0", compression="gzip", flavor="spark", use_compliant_nested_type=False
    ),
    "pyarrow_brotli": make_pyarrow_writer(
        compression="brotli", store_decimal_as_integer=True, write_page_checksum=True
    ),
    "duckdb": make_duckdb_writer("compression zstd"),
    "duckdb_v2": make_duckdb_writer("parquet_version v2, compression lz4_raw"),
    "polars": lambda rows, path, _: pl.DataFrame(rows).write_parquet(path),
    "spark_legacy": write_with_legacy_spark,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_files_of_other_writers_keep_their_rows(
    tables: TableFactory, spark: SparkSession, tmp_path: Path, writer: str
) -> None:
    rows = generate_rows(FLAT_COLUMNS | NESTED_COLUMNS)
    WRITERS[writer](rows, tmp_path / "rows.parquet", spark)
    # With one partition the compatible column chunks are copied. With several the file is rewritten.
    for name, clauses in {f"{writer}_kept": "", f"{writer}_split": "partitioned by (part)"}.items():
        directory = tables.create_table(name, FLAT_COLUMNS | NESTED_COLUMNS, clauses)
        (directory / "rows.parquet").write_bytes((tmp_path / "rows.parquet").read_bytes())
        assert_tables_equal(pa.concat_tables(map(read_file, list_data_files(directory))), rows)
    assert_tables_equal(spark.table(f"{tables.catalog}.db.{writer}_kept").toArrow(), rows)
    assert_tables_equal(read_duckdb(tables.mount / f"db/{writer}_kept"), rows)


def test_a_file_of_one_partition_keeps_its_chunks_of_version_1_pages(tables: TableFactory) -> None:
    def read_column_codecs(name: str, page_version: str) -> dict[str, str]:
        directory = tables.create_table(name, FLAT_COLUMNS | NESTED_COLUMNS, "")
        pq.write_table(
            generate_rows(FLAT_COLUMNS | NESTED_COLUMNS), directory / "rows.parquet", data_page_version=page_version
        )
        [path] = list_data_files(directory)
        row_group = pq.read_metadata(path).row_group(0)
        return {
            chunk.path_in_schema: chunk.compression for chunk in map(row_group.column, range(row_group.num_columns))
        }

    # pyarrow stores small decimals as bytes, but Iceberg requires integers.
    assert {column for column, codec in read_column_codecs("kept", "1.0").items() if codec != "SNAPPY"} == {"d9", "d18"}
    assert set(read_column_codecs("encoded_again", "2.0").values()) == {"ZSTD"}


@pytest.mark.parametrize("codec", ["snappy", "gzip", "lz4", "uncompressed"])
def test_every_codec_is_read_by_spark(tables: TableFactory, spark: SparkSession, codec: str) -> None:
    properties = f"'write.parquet.compression-codec'='{codec}', 'write.parquet.page-size-bytes'='100'"
    rows = tables.create_filled_table(
        f"in_{codec}", FLAT_COLUMNS | NESTED_COLUMNS, f"partitioned by (part) tblproperties ({properties})"
    )
    first_file = list_data_files(tables.mount / f"db/in_{codec}")[0]
    assert pq.read_metadata(first_file).row_group(0).column(0).compression == codec.upper()
    assert_tables_equal(spark.table(f"{tables.catalog}.db.in_{codec}").toArrow(), rows)
    assert_tables_equal(read_pyarrow(tables.mount / f"db/in_{codec}"), rows)
