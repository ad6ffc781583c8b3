"""Tables that Spark migrated, evolved or wrote in other formats, and partition values compared with Java's."""

import random
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession

from harness import sort_rows
from harness.mounts import Mount
from harness.readers import get_path_readers, list_data_files, read_file, read_sorted_rows
from harness.spark import query_sorted_rows


def test_rows_stay_readable_after_their_partition_column_is_dropped(mnt: Mount, spark: SparkSession) -> None:
    mnt.ctl("db", "create table t (id int, trip int, loc string) partitioned by (bucket(8, trip))")
    mnt.write_file("db/t/a.csv", "id,trip,loc\n1,10,a\n2,11,b\n")
    mnt.ctl("db/t", "replace bucket(8, trip) with loc")
    mnt.ctl("db/t", "drop column trip")
    mnt.write_file("db/t/b.csv", "id,loc\n3,a\n")
    rows = [{"id": 1, "loc": "a"}, {"id": 2, "loc": "b"}, {"id": 3, "loc": "a"}]
    assert sorted(path.name for path in (mnt / "db/t").iterdir()) == [".ctl", "loc=a", "loc=b"]
    for reader, read in get_path_readers(spark).items():
        assert read(mnt / "db/t").sort_by("id").to_pylist() == rows, reader
    assert read_sorted_rows(mnt / "db/t@stored", "id") == [(1,), (2,), (3,)]


def test_a_migrated_table_has_its_values(mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path) -> None:
    hive_directory, table = warehouse / "hive", f"{catalog}.db.t"
    spark.sql(
        "select id, cast(id as tinyint) small, timestamp'9999-12-31 23:59:59.999999' ts, cast(id as decimal(5,1)) d, "
        "array(named_struct('x', id)) points, map('k', id) m, concat('p', id % 2) part from range(4)"
    ).write.partitionBy("part").parquet(str(hive_directory))
    columns = "id bigint, small int, ts timestamp, d decimal(5,1), points array<struct<x:bigint>>, m map<string,bigint>"
    spark.sql(f"create table {table} ({columns}, part string) partitioned by (part)")
    spark.sql(f"call {catalog}.system.add_files('db.t', '`parquet`.`{hive_directory}`')")
    spark.sql(f"insert into {table} select id + 4, small, ts, d, points, m, part from {table}")
    for change in "rename column small to tiny", "rename column points.element.x to y", "drop column ts":
        spark.sql(f"alter table {table} {change}")
        expected = spark.table(table).toArrow().sort_by("id").to_pylist()
        assert expected[3]["tiny"] == 3
        for reader, read in get_path_readers(spark).items():
            actual = read(mnt / "db/t").sort_by("id").to_pylist()
            assert actual == expected, f"{reader} after {change}"


def test_spark_files_are_served_as_stored(mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path) -> None:
    values = "1, 2L, 1.5F, 2.5D, true, 'a', X'00', 1.25, 12345678901.25, 12345678901234567890.25, date'2021-12-19', "
    values += "now(), localtimestamp(), array(1), map('k', nullif(1, 2)), named_struct('x', nullif(1, 2))"
    spark.sql(f"create table {catalog}.db.t as select inline(array(struct({values})))")
    (stored_file,) = (warehouse / "db/t/data").glob("[!.]*.parquet")
    assert [file.read_bytes() for file in list_data_files(mnt / "db/t")] == [stored_file.read_bytes()]


def test_reordered_columns_lose_no_row_group(mnt: Mount, spark: SparkSession, catalog: str) -> None:
    table = f"{catalog}.db.t"
    spark.sql(
        f"create table {table} (noise string, id bigint) tblproperties ('write.parquet.row-group-size-bytes'='99999')"
    )
    spark.sql(f"insert into {table} select sha2(string(id), 256), id from range(0, 20000, 1, 1)")
    spark.sql(f"alter table {table} alter column id first")
    spark.sql(f"alter table {table} add column added string")
    (file,) = list_data_files(mnt / "db/t")
    assert pq.read_metadata(file).num_row_groups > 2
    for reader, read in get_path_readers(spark).items():
        assert sorted(read(mnt / "db/t")["id"].to_pylist()) == list(range(20000)), reader


@pytest.mark.parametrize(
    ("file_format", "codec"), [("orc", "zlib"), ("orc", "zstd"), ("orc", "snappy"), ("avro", "gzip")]
)
def test_other_formats_are_served_only_while_exact(
    mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path, file_format: str, codec: str
) -> None:
    table = f"{catalog}.db.t"
    spark.sql(
        f"create table {table} (id int, a decimal(9,2), b decimal(9,2), ts timestamp, day date, "
        "s struct<l:array<string>, m:map<string,double>, n:map<int,binary>>) tblproperties "
        f"('write.format.default'='{file_format}', 'write.{file_format}.compression-codec'='{codec}', "
        "'write.delete.mode'='merge-on-read')"
    )
    spark.sql(f"insert into {table} select int(id), 1, 2, now(), null, null from range(0, 2, 1, 1)")
    (stored_file,) = (warehouse / "db/t/data").glob(f"[!.]*.{file_format}")

    def read_served_file() -> bytes:
        (file,) = list_data_files(mnt / "db/t")
        assert file.suffix == f".{file_format}"
        return file.read_bytes()

    assert read_served_file() == stored_file.read_bytes()
    spark.sql(f"alter table {table} rename column s.l to k")
    with pytest.raises(OSError, match="Operation not supported"):
        read_served_file()
    assert "its columns are not those of this view" in mnt.read_log()
    spark.sql(f"alter table {table} rename column s.k to l")
    assert read_served_file() == stored_file.read_bytes()
    spark.sql(f"delete from {table} where id = 1")
    with pytest.raises(OSError, match="Operation not supported"):
        read_served_file()
    assert "delete files apply" in mnt.read_log()


def test_partition_values_and_storage_paths_match_java(
    mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path, tmp_path: Path
) -> None:
    rng, row_count = random.Random(1), 40

    def generate_integers(bit_count: int, *edge_values: int) -> list[int]:
        return [
            *edge_values,
            *(rng.choice([-1, 1]) * rng.getrandbits(rng.randint(1, bit_count)) for _ in range(row_count)),
        ][:row_count]

    times = [
        datetime.fromtimestamp(0, UTC) + timedelta(microseconds=n) for n in generate_integers(53, -1, 0, 60_000_000)
    ]
    rows = pa.table(
        {
            "id": pa.array(range(row_count), pa.int32()),
            "i": pa.array(generate_integers(31, -(2**31) + 100, 2**31 - 1), pa.int32()),
            "l": pa.array(generate_integers(63, 2**63 - 1)),
            "d": pa.array([Decimal(f"{n}e-2") for n in generate_integers(28, -128, -32768, 128)], pa.decimal128(9, 2)),
            "w": pa.array(
                [Decimal(f"{n}e-9") for n in generate_integers(120, 0, 12, -(2**63), 2**63)], pa.decimal128(38, 9)
            ),
            "s": ["".join(rng.choices("a *~+%/=é地😀", k=rng.randint(1, 6))) for _ in range(row_count)],
            "b": [rng.randbytes(rng.randint(1, 9)) for _ in range(row_count)],
            "x": [n / 10 ** rng.randint(0, 9) for n in generate_integers(40)],
            "day": [date(1970, 1, 1) + timedelta(n) for n in generate_integers(17, -1)],
            "ts": pa.array(times, pa.timestamp("us", "UTC")),
            "ntz": pa.array(times, pa.timestamp("us")),
        }
    )
    pq.write_table(rows, tmp_path / "rows.parquet")
    source = spark.read.parquet(str(tmp_path / "rows.parquet"))
    bucket_columns = ["i", "l", "d", "w", "s", "b", "day", "ts"]
    specs = [
        [*(f"bucket(1000, {c})" for c in bucket_columns), *(f"truncate(3, {c})" for c in bucket_columns[:6])],
        [*bucket_columns[2:], "x", "ntz"],
        ["years(ts)", "months(day)", "days(ntz)"],
        ["months(ts)", "years(day)", "hours(ntz)"],
    ]
    for spec_index, spec in enumerate(specs):
        directories, partitions = {}, {}
        for writer in "java", "icefs":
            name = f"{writer}{spec_index}"
            spark.sql(
                f"create table {catalog}.db.{name} ({source.schema.toDDL()}) partitioned by (id, {', '.join(spec)})"
            )
            if writer == "java":
                source.writeTo(f"{catalog}.db.{name}").append()
            else:
                mnt.write_file(f"db/{name}/rows.parquet", (tmp_path / "rows.parquet").read_bytes())
            data_directory = warehouse / "db" / name / "data"
            directories[writer] = sorted(
                str(file.parent.relative_to(data_directory)) for file in data_directory.rglob("[!.]*.parquet")
            )
            partitions[writer] = query_sorted_rows(spark, f"select partition.* from {catalog}.db.{name}.files")
        assert partitions["icefs"] == partitions["java"]
        assert directories["icefs"] == directories["java"] != []
        served_rows = sort_rows(
            row.values()
            for file in list_data_files(mnt / f"db/java{spec_index}")
            for row in read_file(file).to_pylist()
        )
        assert served_rows == sort_rows(row.values() for row in rows.to_pylist())


def test_time_travel_columns_match_spark(mnt: Mount, spark: SparkSession, catalog: str) -> None:
    table = f"{catalog}.db.t"
    spark.sql(f"create table {table} (id int, old string) tblproperties ('write.delete.mode'='merge-on-read')")
    spark.sql(f"insert into {table} select /*+ coalesce(1) */ * from values (1, 'a'), (2, 'b')")
    spark.sql(f"alter table {table} create tag v1")
    spark.sql(f"alter table {table} create branch side")
    time.sleep(1)
    as_of_time = datetime.now(UTC).replace(microsecond=0)
    spark.sql(f"alter table {table} rename column old to new")
    spark.sql(f"alter table {table} add column old int")
    spark.sql(f"delete from {table} where id = 1")
    spark.sql(f"insert into {table}.branch_side values (3, 'c', 7)")
    views = {name: f"version as of '{name}'" for name in ("v1", "side", "main")}
    views[f"{as_of_time:%Y%m%dT%H%M%SZ}"] = f"timestamp as of '{as_of_time}'"
    for view, clause in views.items():
        expected = spark.sql(f"select * from {table} {clause}").toArrow().sort_by("id").to_pylist()
        for reader, read in get_path_readers(spark).items():
            assert read(mnt / f"db/t@{view}").sort_by("id").to_pylist() == expected, f"{reader} in {view}"


def test_old_files_show_the_defaults_that_java_records(mnt: Mount, spark: SparkSession, catalog: str) -> None:
    table = f"{catalog}.db.t"
    spark.sql(f"create table {table} (id int, s struct<x:int>) tblproperties ('format-version'='3')")
    spark.sql(f"insert into {table} values (1, named_struct('x', 1)), (2, null)")
    iceberg = spark._jvm.org.apache.iceberg  # Spark's SQL cannot give a column a default.
    literal = iceberg.expressions.Expressions.lit
    defaults = {
        "boolean": True,
        "long": 2**53 + 1,
        "double": 0.1,
        "string": "é",
        "decimal(30, 2)": Decimal("-1.28"),
        "date": "1969-12-31",
        "timestamptz": "2021-12-19T10:00:00.000001+00:00",
    }
    for parent in None, "s":
        schema_update = iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, table).updateSchema()
        for i, (type_name, value) in enumerate(defaults.items()):
            schema_update.addColumn(
                parent, f"c{i}", iceberg.types.Types.fromPrimitiveString(type_name), None, literal(value)
            )
        schema_update.commit()
        expected = spark.table(table).toArrow().sort_by("id").to_pylist()
        assert expected[0]["c1"] == defaults["long"]
        for reader, read in get_path_readers(spark).items():
            assert read(mnt / "db/t").sort_by("id").to_pylist() == expected, reader
