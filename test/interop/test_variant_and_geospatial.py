"""Variant, geometry and geography columns through new footers, deletes, splits and compaction."""

import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession

from harness.java_tables import commit_equality_deletes, make_field
from harness.mounts import Mount, run_icefs
from harness.readers import connect_duckdb, list_data_files, read_sorted_rows
from harness.spark import query_sorted_rows

ROW_COUNT = 60
INFERENCE_ROW_COUNT = 5  # Spark chooses the shredding by a file's first rows.


def generate_json(rng: random.Random, deviation_rate: float, depth: int = 0) -> object:
    """An object of one shape, in which each value is missing or has another type at deviation_rate."""
    scalars = [None, True, False, 1, -300, 70000, 2**40, 1.5, -12345678901.25, 10**25, 1e300, "", "é" * 70]
    if rng.random() < deviation_rate:
        return rng.choice([*scalars, [], {}, [1, "a", None]])
    template = {"tiny": -5, "small": 300, "big": 2**40, "wide": -(10**25), "price": -1.25, "real": 1e300, "flag": False}
    template |= {"text": "a", "items": [generate_json(rng, deviation_rate, 1) for _ in range(2)] if depth == 0 else [1]}
    if deviation_rate:
        template[f"extra{rng.randrange(99)}"] = {"text": [1]}
    present_items = [item for item in template.items() if rng.random() >= deviation_rate]
    return {key: rng.choice(scalars) if rng.random() < deviation_rate else value for key, value in present_items}


def run_table_changes(
    mnt: Mount, spark: SparkSession, catalog: str, tmp_path: Path, check_rows: Callable[..., None]
) -> None:
    """Takes db.t, whose first column is id, through each form of a served file. check_rows gets the deleted ids."""
    table = f"{catalog}.db.t"
    spark.sql(f"call {catalog}.system.rewrite_data_files(table => 'db.t', options => map('rewrite-all', 'true'))")
    check_rows()
    spark.sql(f"delete from {table} where id = 1")
    keys = pa.table([[2]], pa.schema([make_field("id", pa.int32(), 1)]))
    commit_equality_deletes(spark, table, tmp_path / "keys.parquet", keys, [1])
    mnt.ctl("db/t", "add bucket(2, id)")
    check_rows(1, 2)
    mnt.ctl("db/t", "delete id=3")
    spark.sql(f"delete from {table} where id = 5")
    mnt.ctl("db/t", "compact")
    check_rows(1, 2, 3, 5)
    assert query_sorted_rows(spark, f"select count(*) from {table}.delete_files where content = 1") == [(0,)]
    with pytest.raises(OSError, match="Operation not supported"):
        mnt.write_file("db/t/new.csv", "id\n100\n")


@pytest.mark.parametrize("is_shredded", [False, True])
def test_variants(
    mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path, tmp_path: Path, is_shredded: bool
) -> None:
    table = f"{catalog}.db.t"
    spark.sql(
        f"create table {table} (id int, v variant, s struct<v: variant>, l array<variant>, m map<string, variant>, "
        "d variant, ts variant, b variant, f variant) tblproperties ('format-version'='3', "
        f"'write.delete.mode'='merge-on-read', 'write.parquet.shred-variants'='{is_shredded}', "
        f"'write.parquet.variant-inference-buffer-size'='{INFERENCE_ROW_COUNT}', "
        "'read.parquet.vectorization.enabled'='false')"  # Spark's vectorized reader fails on DELETE from this table.
    )
    rng = random.Random(1)
    rates = [0.0] * INFERENCE_ROW_COUNT + [0.2] * (ROW_COUNT - INFERENCE_ROW_COUNT)
    documents = [(i, None if i % 9 == 8 else json.dumps(generate_json(rng, rate))) for i, rate in enumerate(rates)]
    values = ", ".join(f"({i}, {'null' if text is None else repr(text)})" for i, text in documents)
    spark.sql(
        f"insert into {table} select id, v, if(id % 7 = 0, null, named_struct('v', v)), "
        "slice(array(v, null, v), 1, id % 4), map('k', v), (date'2021-12-19' + id)::variant, "
        "timestamp_micros(-id)::variant, binary(string(id))::variant, float(id / 4)::variant "
        f"from (select /*+ coalesce(1) */ id, parse_json(text) v from values {values} source(id, text))"
    )
    (stored_file,) = (warehouse / "db/t/data").glob("[!.]*.parquet")
    leaf_paths = [column.path for column in pq.read_metadata(stored_file).schema]
    assert ("v.typed_value.items.typed_value.list.element.typed_value.tiny.typed_value" in leaf_paths) == is_shredded
    columns = "id, to_json(struct(v, s, l, m, d, ts, b, f)), v is null, "
    columns += ", ".join(f"schema_of_variant({name})" for name in ["v", "d", "ts", "b", "f"])
    original_rows = query_sorted_rows(spark, f"select {columns} from {table}")
    assert len(original_rows) == ROW_COUNT

    def check_rows(*deleted_ids: int) -> None:
        expected = [row for row in original_rows if row[0] not in deleted_ids]
        assert query_sorted_rows(spark, f"select {columns} from {table}") == expected
        schema = spark.table(table).schema
        spark.read.schema(schema).option("recursiveFileLookup", "true").parquet(
            str(mnt / "db/t")
        ).createOrReplaceTempView("served")
        assert query_sorted_rows(spark, f"select {columns} from served") == expected
        with connect_duckdb() as connection:
            query = f"select distinct typeof(v), typeof(s.v), typeof(l[1]) from '{mnt / 'db/t'}/**/*.parquet'"
            assert connection.sql(query).fetchall() == [("VARIANT",) * 3]

    run_table_changes(mnt, spark, catalog, tmp_path, check_rows)


@pytest.fixture
def geospatial_spark(spark: SparkSession) -> Iterator[SparkSession]:
    spark.conf.set("spark.sql.geospatial.enabled", "true")
    yield spark
    spark.conf.unset("spark.sql.geospatial.enabled")


def test_geospatial_columns(
    mnt: Mount, geospatial_spark: SparkSession, catalog: str, warehouse: Path, tmp_path: Path
) -> None:
    spark, table = geospatial_spark, f"{catalog}.db.t"
    spark.sql(
        f"create table {table} (id int, shape geometry(3857), area geography(4326), l array<geometry(3857)>) "
        "tblproperties ('format-version'='3', 'write.delete.mode'='merge-on-read')"
    )
    points = {
        i: None if i == 4 else bytes.fromhex(f"0101000000{i:02x}0000000000f03f0000000000000040") for i in range(8)
    }
    values = ", ".join(f"({i}, {'null' if point is None else f"X'{point.hex()}'"})" for i, point in points.items())
    shape = "st_setsrid(st_geomfromwkb(wkb), 3857)"
    spark.sql(
        f"insert into {table} select /*+ coalesce(1) */ id, {shape}, st_geogfromwkb(wkb), array({shape}) "
        f"from values {values} source(id, wkb)"
    )

    def list_annotations(path: Path) -> list[str]:
        return [str(column.logical_type) for column in pq.read_metadata(path).schema][1:4]

    (stored_file,) = (warehouse / "db/t/data").glob("[!.]*.parquet")
    annotations = list_annotations(stored_file)
    assert "3857" in annotations[0]

    def check_rows(*deleted_ids: int) -> None:
        expected = [(i, point, point, [point]) for i, point in points.items() if i not in deleted_ids]
        columns = "id, st_asbinary(shape), st_asbinary(area), array(st_asbinary(l[0]))"
        assert query_sorted_rows(spark, f"select {columns} from {table}") == expected
        assert read_sorted_rows(mnt / "db/t", "id", "shape", "area", "l") == expected
        assert all(list_annotations(path) == annotations for path in list_data_files(mnt / "db/t"))
        assert run_icefs("cat", mnt / "db/t/id=0").stdout.splitlines()[1].startswith(f"0,{points[0].hex()},")

    run_table_changes(mnt, spark, catalog, tmp_path, check_rows)
