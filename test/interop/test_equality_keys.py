"""Equality delete files whose key column has a different position or parent than in the schema."""

from pathlib import Path

import pyarrow as pa
import pytest
from pyspark.sql import SparkSession

from harness.java_tables import commit_equality_deletes, make_field
from harness.mounts import Mount, run_icefs
from harness.readers import read_sorted_rows
from harness.spark import query_sorted_rows

KEY_FIELD_ID = 3
KEY_FIELD = make_field("x", pa.int32(), KEY_FIELD_ID)


@pytest.fixture
def table(mnt: Mount, catalog: str) -> str:
    mnt.ctl("db", "create table t (id int, s struct<x: int>)")
    mnt.write_file("db/t/a.jsonl", '{"id":1,"s":{"x":10}}\n{"id":2,"s":{"x":20}}\n{"id":3,"s":{"x":null}}\n{"id":4}\n')
    return f"{catalog}.db.t"


@pytest.mark.parametrize(
    ("field", "value", "live_ids"),
    [
        (make_field("s", pa.struct([KEY_FIELD]), 2), {"x": 10}, [2, 3, 4]),
        (KEY_FIELD, 10, [2, 3, 4]),
        (make_field("other", pa.struct([KEY_FIELD]), 99), {"x": 20}, [1, 3, 4]),
        (pa.field("no_id", pa.struct([KEY_FIELD])), None, [1, 2]),
    ],
    ids=["as in the schema", "top level", "another parent", "null parent without an id"],
)
def test_key_is_found_by_id(
    mnt: Mount, spark: SparkSession, table: str, tmp_path: Path, field: pa.Field, value: object, live_ids: list[int]
) -> None:
    commit_equality_deletes(
        spark, table, tmp_path / "keys.parquet", pa.table([[value]], pa.schema([field])), [KEY_FIELD_ID]
    )
    rows = [(row_id,) for row_id in live_ids]
    assert read_sorted_rows(mnt / "db/t", "id") == rows
    if field.name == "s":
        assert query_sorted_rows(spark, f"select id from (select * from {table}) where s.x is null or s.x > 0") == rows
    mnt.ctl("db/t", "compact")
    assert query_sorted_rows(spark, f"select id from {table}") == rows


@pytest.mark.parametrize(
    ("field", "value"),
    [(make_field("id", pa.int32(), 1), 1), (make_field("l", pa.list_(KEY_FIELD), 2), [10])],
    ids=["missing", "in a list"],
)
def test_absent_key_is_refused(
    mnt: Mount, spark: SparkSession, table: str, tmp_path: Path, field: pa.Field, value: object
) -> None:
    commit_equality_deletes(
        spark, table, tmp_path / "keys.parquet", pa.table([[value]], pa.schema([field])), [KEY_FIELD_ID]
    )
    for arguments in ["cat", mnt / "db/t"], ["ctl", mnt / "db/t", "compact"]:
        result = run_icefs(*arguments, check=False)
        assert result.returncode != 0
        assert "keys.parquet: the equality delete file lacks its key column" in result.stderr
    with pytest.raises(OSError, match="Input/output error"):
        read_sorted_rows(mnt / "db/t", "id")
