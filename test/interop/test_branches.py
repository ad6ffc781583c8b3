"""Spark, PyIceberg and icefs share branches."""

from pathlib import Path

import pytest
from pyiceberg.table import StaticTable
from pyspark.sql import SparkSession

from harness.metadata import find_latest_metadata_file
from harness.mounts import Mount
from harness.readers import read_sorted_rows
from harness.spark import query_sorted_rows


@pytest.mark.parametrize("format_version", [1, 2, 3])
def test_engines_share_branches_and_fast_forwards(
    mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path, format_version: int
) -> None:
    table = f"{catalog}.db.t"

    def assert_ids(expected: dict[str, list[int]]) -> None:
        spark.sql(f"refresh table {table}")
        query = " union all ".join(f"select '{ref}', id from {table} version as of '{ref}'" for ref in expected)
        assert query_sorted_rows(spark, query) == sorted((ref, id) for ref, ids in expected.items() for id in ids)
        static_table = StaticTable.from_metadata(str(find_latest_metadata_file(warehouse / "db/t")))
        for ref, ids in expected.items():
            assert sorted(static_table.scan().use_ref(ref).to_arrow()["id"].to_pylist()) == ids, ref
            assert read_sorted_rows(mnt / f"db/t@{ref}", "id") == [(id,) for id in ids], ref

    # The first branch starts in an empty table.
    mnt.ctl("db", f"create table t (id int) tblproperties ('format-version'='{format_version}')")
    mnt.ctl("db/t", "create branch ours")
    mnt.write_file("db/t@ours/a.csv", "id\n1\n2\n")
    assert query_sorted_rows(spark, f"select id from {table}") == []
    mnt.ctl("db/t", "fast-forward ours")

    spark.sql(f"refresh table {table}")
    spark.sql(f"alter table {table} create branch sparks retain 7 days")
    mnt.write_file("db/t@sparks/b.csv", "id\n3\n")
    mnt.ctl("db/t@ours", "delete where id = 1")
    spark.sql(f"insert into {table}.branch_sparks values (4)")
    mnt.write_file("db/t@ours/c.csv", "id\n5\n")
    assert_ids({"main": [1, 2], "ours": [2, 5], "sparks": [1, 2, 3, 4]})

    spark.sql(f"call {catalog}.system.fast_forward('db.t', 'main', 'sparks')")
    assert (mnt / "db/t/b.csv").exists()
    assert not (mnt / "db/t/c.csv").exists()
    mnt.write_file("db/t@sparks/d.csv", "id\n6\n")
    mnt.ctl("db/t", "fast-forward sparks")
    assert_ids({"main": [1, 2, 3, 4, 6], "ours": [2, 5]})
    retention = query_sorted_rows(spark, f"select max_reference_age_in_ms from {table}.refs where name = 'sparks'")
    assert retention == [(7 * 86_400_000,)]
    if format_version == 3:
        assert len(set(query_sorted_rows(spark, f"select _row_id from {table}"))) == 5
