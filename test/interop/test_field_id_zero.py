"""Tables whose field ids start at 0, as Paimon's do."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession

from harness.java_tables import commit_equality_deletes, make_field
from harness.metadata import find_latest_metadata_file
from harness.mounts import Mount, run_icefs
from harness.readers import list_data_files, read_sorted_rows
from harness.spark import query_sorted_rows


def renumber_field_to_zero(table_directory: Path, field_id: int, **overrides: object) -> None:
    """Gives the id 0 to a field of a table that has no snapshot, and sets other members of its metadata."""
    path = find_latest_metadata_file(table_directory)
    metadata = json.loads(re.sub(rf'("(?:source-|element-)?id":) ?{field_id}\b', r"\g<1>0", path.read_text()))
    metadata["schemas"][0]["identifier-field-ids"] = overrides.pop("identifier_field_ids", [])
    metadata |= {key.replace("_", "-"): value for key, value in overrides.items()}
    path.with_name("v2.metadata.json").write_text(json.dumps(metadata))


@pytest.mark.parametrize("format_version", [1, 2])
def test_partition_and_sort_source_zero(
    mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path, format_version: int
) -> None:
    table = f"{catalog}.db.t"
    mnt.ctl(
        "db",
        "create table t (k int not null, name string) partitioned by (k) "
        f"tblproperties ('format-version'='{format_version}')",
    )
    sort_field = {"source-id": 0, "transform": "identity", "direction": "asc", "null-order": "nulls-first"}
    sort_orders = [{"order-id": 1, "fields": [sort_field]}]
    renumber_field_to_zero(
        warehouse / "db/t", 1, identifier_field_ids=[0], sort_orders=sort_orders, default_sort_order_id=1
    )
    spark.sql(f"insert into {table} values (1, 'a'), (2, 'b')")
    (mnt / "db/t/k=3").mkdir()
    mnt.write_file("db/t/k=3/c.csv", "name\nc\n")
    mnt.write_file("db/t/.overwrite/b.csv", "k,name\n2,B\n")
    assert read_sorted_rows(mnt / "db/t/k=2", "k", "name") == [(2, "B")]
    mnt.ctl("db/t", "replace k with truncate(2, k)")  # Format v1 keeps a void field whose source id is 0.
    mnt.write_file("db/t/d.csv", "k,name\n4,d\n")
    rows = [(1, "a"), (2, "B"), (3, "c"), (4, "d")]
    assert read_sorted_rows(mnt / "db/t", "k", "name") == query_sorted_rows(spark, f"select * from {table}") == rows
    mnt.ctl("db/t", "compact")
    assert read_sorted_rows(mnt / "db/t", "k", "name") == query_sorted_rows(spark, f"select * from {table}") == rows
    assert query_sorted_rows(spark, f"select name from {table} where k = 3") == [("c",)]
    metadata = json.loads(find_latest_metadata_file(warehouse / "db/t").read_text())
    assert (metadata["sort-orders"], metadata["default-sort-order-id"]) == (sort_orders, 1)
    assert {field["source-id"] for spec in metadata["partition-specs"] for field in spec["fields"]} == {0}


@pytest.mark.parametrize("field_id", [2, 4, 5], ids=["struct", "struct field", "list element"])
def test_nested_field_zero(mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path, field_id: int) -> None:
    table = f"{catalog}.db.t"
    mnt.ctl("db", "create table t (id int, s struct<x: int>, l array<int>)")
    renumber_field_to_zero(warehouse / "db/t", field_id)
    spark.sql(f"insert into {table} values (1, named_struct('x', 10), array(100))")
    mnt.write_file("db/t/b.jsonl", '{"id":2,"s":{"x":20},"l":[200]}\n')
    mnt.ctl("db/t", "rename column s.x to y")
    assert read_sorted_rows(mnt / "db/t", "id", "s", "l") == [(1, {"y": 10}, [100]), (2, {"y": 20}, [200])]
    mnt.ctl("db/t", "compact")
    assert query_sorted_rows(spark, f"select id, s.y, l from {table}") == [(1, 10, [100]), (2, 20, [200])]


def test_name_mapping_statistics_and_equality_id_zero(
    mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path, tmp_path: Path
) -> None:
    table = f"{catalog}.db.t"
    mnt.ctl("db", "create table t (id bigint, name string)")
    renumber_field_to_zero(warehouse / "db/t", 1)
    (tmp_path / "imported").mkdir()
    pq.write_table(pa.table({"id": [1, 2], "name": ["a", "b"]}), tmp_path / "imported/1.parquet")
    spark.sql(f"call {catalog}.system.add_files('db.t', '`parquet`.`{tmp_path}/imported`')")
    mnt.write_file("db/t/c.csv", "id,name\n3,c\n4,d\n")
    assert query_sorted_rows(spark, f"select readable_metrics.id.lower_bound from {table}.files") == [(1,), (3,)]
    keys = pa.table([[2, 4]], pa.schema([make_field("id", pa.int64(), 0)]))
    commit_equality_deletes(spark, table, tmp_path / "deletes.parquet", keys, [0])
    rows = [(1, "a"), (3, "c")]
    assert read_sorted_rows(mnt / "db/t", "id", "name") == query_sorted_rows(spark, f"select * from {table}") == rows
    assert run_icefs("cat", mnt / "db/t/id=3").stdout == "id,name\n3,c\n"
    mnt.ctl("db/t", "compact")
    assert query_sorted_rows(spark, f"select * from {table}") == rows


@pytest.mark.parametrize("file_format", ["parquet", "orc", "avro"])
def test_files_with_field_id_zero_are_served_as_stored(
    mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path, file_format: str
) -> None:
    mnt.ctl("db", "create table t (k string, n int) partitioned by (k)")
    renumber_field_to_zero(warehouse / "db/t", 1, properties={"write.format.default": file_format})
    spark.sql(f"insert into {catalog}.db.t values ('a', 1)")
    (stored_file,) = (warehouse / "db/t/data").glob(f"*/[!.]*.{file_format}")
    assert [path.read_bytes() for path in list_data_files(mnt / "db/t")] == [stored_file.read_bytes()]
