"""Random predicates delete the same rows in icefs as in Spark, and each engine deletes on top of the other's files.

ICEFS_TEST_SEED and ICEFS_TEST_STEPS set the random seed and the number of predicates for each table.
"""

import os
import random
import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.table import StaticTable
from pyspark.sql import SparkSession

from harness.metadata import find_latest_metadata_file
from harness.mounts import Mount, run_icefs
from harness.predicates import COLUMN_DEFINITIONS, COLUMNS, generate_predicate, generate_rows

SEED = int(os.environ.get("ICEFS_TEST_SEED", "1"))
PREDICATES_PER_ROUND = 12
ROUND_COUNT = max(int(os.environ.get("ICEFS_TEST_STEPS", "12")) // PREDICATES_PER_ROUND, 1)
ROWS_PER_INSERT = 60
# Iceberg's pruning in Spark takes NaN for a null and -0.0 for less than 0.0, so there Spark's DELETE can differ from
# its own evaluation of the predicate. icefs is compared with the evaluation on all columns.
SPARK_DELETE_COLUMNS = [column for column in COLUMNS if column.sql_type not in {"float", "double"}]


def evaluate_predicates(spark: SparkSession, rows: pa.Table, predicates: Sequence[str]) -> dict[str, set[int]]:
    """Returns the ids of the rows for which Spark evaluates each predicate to true."""
    results = spark.createDataFrame(rows).selectExpr("id", f"array({', '.join(predicates)})").collect()
    return {p: {row_id for row_id, values in results if values[index]} for index, p in enumerate(predicates)}


def format_rows(rows: pa.Table) -> dict[int, str]:
    """Returns each row as text, in which NaN equals itself."""
    rows_by_id = {row["id"]: str([str(value) for value in row.values()]) for row in rows.to_pylist()}
    assert len(rows_by_id) == len(rows)
    return rows_by_id


class ModelTable:
    """The table db.t, and the rows that it must have."""

    def __init__(self, mnt: Mount, matching_ids: dict[str, set[int]]) -> None:
        self.mnt = mnt
        self.matching_ids = matching_ids
        self.live_rows: dict[int, str] = {}

    def read_ids(self, *flags: str) -> list[int]:
        output = run_icefs("cat", "--columns", "id", "--no-header", *flags, self.mnt / "db/t").stdout
        return sorted(map(int, output.split()))

    def insert_rows(self, rows: pa.Table) -> None:
        pq.write_table(rows, self.mnt / f"db/t/{rows['id'][0]}.parquet")
        self.live_rows |= format_rows(rows)

    def delete_with_icefs(self, predicate: str, *, keep_result: bool) -> None:
        expected_ids = self.matching_ids[predicate] & self.live_rows.keys()
        assert self.read_ids("--where", predicate) == sorted(expected_ids), predicate
        self.mnt.write_file("db/t/.ctl", "tag previous\n")
        message = self.mnt.ctl("db/t", f"delete where {predicate}")
        row_count = re.search(r"removed (\d+) row", message)
        assert (int(row_count[1]) if row_count else 0) == len(expected_ids), predicate
        assert self.read_ids() == sorted(self.live_rows.keys() - expected_ids), predicate
        if keep_result:
            self.remove_matching_rows(predicate)
        self.mnt.write_file("db/t/.ctl", ("" if keep_result else "rollback previous\n") + "drop tag previous\n")

    def remove_matching_rows(self, predicate: str) -> None:
        self.live_rows = {i: row for i, row in self.live_rows.items() if i not in self.matching_ids[predicate]}


@pytest.mark.parametrize(
    ("format_version", "mode"),
    [(1, "copy-on-write"), (2, "copy-on-write"), (2, "merge-on-read"), (3, "copy-on-write"), (3, "merge-on-read")],
)
def test_deletes_agree_with_spark(
    mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path, format_version: int, mode: str
) -> None:
    rng = random.Random(f"{SEED} {format_version} {mode}")
    inserts = [
        generate_rows(rng, range(i * ROWS_PER_INSERT, (i + 1) * ROWS_PER_INSERT)) for i in range(ROUND_COUNT + 2)
    ]
    all_ids = range(len(inserts) * ROWS_PER_INSERT)

    def generate_partial_predicate() -> str:
        """Matches some rows of most files, so that the engines delete from the same ones."""
        some_ids, other_ids = (", ".join(map(str, rng.sample(all_ids, len(all_ids) // n))) for n in (6, 20))
        return f"({generate_predicate(rng, SPARK_DELETE_COLUMNS)}) and id in ({some_ids}) or id in ({other_ids})"

    partial_predicates = [[generate_partial_predicate() for _ in range(3)] for _ in range(ROUND_COUNT)]
    predicates = [[generate_predicate(rng, COLUMNS) for _ in range(PREDICATES_PER_ROUND)] for _ in range(ROUND_COUNT)]
    all_predicates = [predicate for group in predicates + partial_predicates for predicate in group]
    table = ModelTable(mnt, evaluate_predicates(spark, pa.concat_tables(inserts), all_predicates))

    properties = f"'format-version'='{format_version}', 'write.delete.mode'='{mode}'"
    mnt.ctl("db", f"create table t ({COLUMN_DEFINITIONS}) tblproperties ({properties})")
    # PyIceberg misses Spark's deletion vectors in a partition whose value is NaN.
    has_vectors = (format_version, mode) == (3, "merge-on-read")
    sources = [c for c in (SPARK_DELETE_COLUMNS if has_vectors else COLUMNS) if c.partition_fields]
    first, second = (rng.choice(column.partition_fields) for column in rng.sample(sources, 2))
    table.insert_rows(inserts[0])
    mnt.ctl("db/t", f"add partition field {first}")
    table.insert_rows(inserts[1])
    mnt.ctl("db/t", f"drop partition field {first}; add partition field {second}")

    row_ids: dict[int, int] = {}
    for round_index, (before_spark, by_spark, after_spark) in enumerate(partial_predicates):
        table.insert_rows(inserts[round_index + 2])
        if format_version == 3:
            row_ids = dict(spark.sql(f"select id, _row_id from {catalog}.db.t").collect()) | row_ids
        table.delete_with_icefs(before_spark, keep_result=True)
        table.delete_with_icefs(by_spark, keep_result=False)
        spark.sql(f"delete from {catalog}.db.t where {by_spark}")
        table.remove_matching_rows(by_spark)
        assert table.read_ids() == sorted(table.live_rows), by_spark
        for predicate in predicates[round_index]:
            table.delete_with_icefs(predicate, keep_result=False)
        table.delete_with_icefs(after_spark, keep_result=True)

        rows = spark.sql(f"select *, {'_row_id' if row_ids else 'null'} as lineage from {catalog}.db.t").toArrow()
        assert format_rows(rows.drop_columns("lineage")) == table.live_rows
        assert rows["lineage"].to_pylist() == [row_ids.get(row_id) for row_id in rows["id"].to_pylist()]
        pyiceberg_table = StaticTable.from_metadata(str(find_latest_metadata_file(warehouse / "db/t")))
        assert format_rows(pyiceberg_table.scan().to_arrow()) == table.live_rows

    summary = pyiceberg_table.current_snapshot().summary
    assert summary["engine-name"] == "icefs"
    replaced_key = "removed-dvs" if format_version == 3 else "removed-position-delete-files"
    assert bool(summary[replaced_key]) == (mode == "merge-on-read")


@pytest.mark.parametrize("format_version", [2, 3])
def test_pyiceberg_applies_deletes_in_nan_partition(mnt: Mount, warehouse: Path, format_version: int) -> None:
    properties = f"'format-version'='{format_version}', 'write.delete.mode'='merge-on-read'"
    mnt.ctl("db", f"create table t (id int, x double) partitioned by (x) tblproperties ({properties})")
    mnt.write_file("db/t/1.csv", "id,x\n1,NaN\n2,NaN\n3,0.5\n4,0.5\n")
    mnt.ctl("db/t", "delete where id in (1, 3)")
    table = StaticTable.from_metadata(str(find_latest_metadata_file(warehouse / "db/t")))
    assert table.current_snapshot().summary["added-delete-files"] == "2"
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == [2, 4]
