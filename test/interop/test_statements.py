"""Spark and icefs run the same ALTER TABLE statements, and must end with the same metadata."""

import os
import random
from pathlib import Path

import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from harness.metadata import read_table_definition
from harness.mounts import Mount, run_icefs
from harness.spark import query_sorted_rows

SEED = int(os.environ.get("ICEFS_TEST_SEED", "1"))
STEP_COUNT = 100

DEFINITION = """(keep int not null comment 'stays', id int, loc string, ts timestamp, price decimal(9,2),
    p struct<keep: string, x: float, day: date>, visits array<struct<keep: int, n: int>>,
    scores map<string, struct<keep: int, n: smallint>>)
    using iceberg partitioned by (bucket(4, id), truncate(2, loc), months(ts))""".replace("\n", " ")
COLUMNS = ["id", "loc", "ts", "price", "a", "b", "ts_day", "p.x", "p.day", "visits.element.n", "scores.value.n"]
TYPES = ["int", "bigint", "double", "string", "date", "timestamp_ntz", "decimal(12,2)", "map<int, array<float>>"]
PARTITION_FIELDS = [
    "loc",
    "id",
    "a",
    "p.day",
    "bucket(4, id)",
    "bucket(2, b)",
    "truncate(2, loc)",
    "truncate(10, price)",
]
PARTITION_FIELDS += ["years(ts)", "months(ts)", "days(ts)", "hours(ts)", "days(p.day)", "years(a)"]


def generate_alter_clause(rng: random.Random) -> str:
    """Returns a random ALTER TABLE clause. About half are invalid, and both engines must reject those."""
    column, field, other_field = rng.choice(COLUMNS), rng.choice(PARTITION_FIELDS), rng.choice(PARTITION_FIELDS)
    name = rng.choice(["id", "loc", "ts", "a", "b", "x", "n"])
    return rng.choice(
        [
            f"add partition field {field}",
            f"add partition field {field}",
            f"drop partition field {field}",
            f"drop partition field {field}",
            f"replace partition field {field} with {other_field}",
            f"add column {column} {rng.choice(TYPES)}{rng.choice(['', ' first', ' after keep'])}",
            f"drop column {column}",
            f"rename column {column} to {name}",
            f"alter column {column} type {rng.choice(['bigint', 'double', 'decimal(20,2)'])}",
            f"alter column {column} {rng.choice(['first', 'after keep', 'drop not null'])}",
            f"alter column {column} comment 'why'",
        ]
    )


class TablePair:
    """db.ours and db.sparks, which get the same statements."""

    def __init__(self, spark: SparkSession, catalog: str, mnt: Mount, warehouse: Path, format_version: int) -> None:
        self.spark, self.catalog, self.mnt, self.warehouse = spark, catalog, mnt, warehouse
        clauses = f"{DEFINITION} tblproperties ('format-version'='{format_version}')"
        spark.sql(f"create table {catalog}.db.sparks {clauses}")
        mnt.ctl("db", f"create table {catalog}.db.ours {clauses}")
        self.assert_definitions_equal("create table")

    def assert_definitions_equal(self, clause: str) -> None:
        assert read_table_definition(self.warehouse / "db/ours") == read_table_definition(
            self.warehouse / "db/sparks"
        ), clause

    def alter_tables(self, clause: str) -> bool:
        """Returns whether Spark accepts clause. If it does not, icefs must not change its table either."""
        print(clause)
        icefs_result = run_icefs(
            "ctl", self.mnt / "db/ours", f"alter table {self.catalog}.db.ours {clause}", check=False
        )
        spark_error = None
        try:
            self.spark.sql(f"alter table {self.catalog}.db.sparks {clause}")
        except (PySparkException, Py4JJavaError) as error:
            spark_error = str(error)[:300]
        assert icefs_result.returncode in (0, 1) and "internal error" not in icefs_result.stderr, icefs_result.stderr
        self.assert_definitions_equal(f"{clause}; icefs: {icefs_result.stderr}; Spark: {spark_error}")
        return spark_error is None


@pytest.mark.parametrize("format_version", [1, 2, 3])
def test_metadata_matches_spark_after_random_changes(
    spark: SparkSession, catalog: str, mnt: Mount, warehouse: Path, format_version: int
) -> None:
    pair, rng = TablePair(spark, catalog, mnt, warehouse, format_version), random.Random(f"{SEED}/{format_version}")
    accepted_count = sum(pair.alter_tables(generate_alter_clause(rng)) for _ in range(STEP_COUNT))
    assert STEP_COUNT / 5 < accepted_count < STEP_COUNT
    assert query_sorted_rows(spark, f"select * from {catalog}.db.ours") == []


@pytest.mark.parametrize("format_version", [1, 2])
def test_metadata_matches_spark_after_names_are_reused(
    spark: SparkSession, catalog: str, mnt: Mount, warehouse: Path, format_version: int
) -> None:
    pair = TablePair(spark, catalog, mnt, warehouse, format_version)
    for clause, is_valid in [
        ("add partition field loc", True),
        ("add partition field years(ts) as part", True),
        ("replace partition field part with days(ts) as part", True),
        ("replace partition field days(ts) with days(ts) as renamed", True),
        ("drop partition field renamed", True),
        ("add partition field bucket(2, price) as renamed", True),
        ("add partition field hours(ts) as id", False),
        ("add column part int", False),
        ("rename column loc to city", True),
        ("add column loc string", False),
        ("drop partition field city", True),
        ("drop partition field truncate(2, city)", True),
        ("add column loc string", False),
        ("drop column city", True),
        ("add column loc string", True),
        ("add partition field loc", True),
    ]:
        assert pair.alter_tables(clause) == is_valid, clause


def test_identifier_fields_and_sort_orders_match_spark(
    spark: SparkSession, catalog: str, mnt: Mount, warehouse: Path
) -> None:
    pair = TablePair(spark, catalog, mnt, warehouse, 2)
    for clause, is_valid in [
        ("set identifier fields id", False),
        ("set identifier fields keep", True),
        ("drop column keep", False),
        ("drop identifier fields id", False),
        ("drop identifier fields keep", True),
        ("write ordered by price desc, bucket(4, id) nulls last, p.day", True),
        ("drop column price", False),
        ("write ordered by visits", False),
        ("write locally ordered by days(ts)", True),
        ("write unordered", True),
        ("write distributed by partition ordered by (days(ts) asc nulls first)", True),
        ("write distributed by partition", True),
        ("drop column price", True),
    ]:
        assert pair.alter_tables(clause) == is_valid, clause
    assert query_sorted_rows(spark, f"select * from {catalog}.db.ours") == []
