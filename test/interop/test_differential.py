"""After each random change by Spark, every view has the same rows as Spark's `select *`.

ICEFS_TEST_SEED and ICEFS_TEST_STEPS set the random seed and the number of changes.
"""

import json
import os
import random
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pytest
from pyspark.sql import SparkSession

from harness.evolving import EvolvingTable
from harness.mounts import Mount
from harness.readers import get_path_readers, list_data_files, read_file, read_pyarrow_without_keys

SEED = int(os.environ.get("ICEFS_TEST_SEED", "1"))
STEP_COUNT = int(os.environ.get("ICEFS_TEST_STEPS", "36"))


class ExpectedTable(NamedTuple):
    """A table as Spark reads it: the rows, and the value of each key, by id."""

    schema: pa.Schema
    rows: dict[int, dict[str, object]]
    keys: dict[int, dict[str, str | None]]


def describe_type(data_type: pa.DataType) -> object:
    """Returns field names, order and types, without Arrow's nullability and child field names."""
    if pa.types.is_struct(data_type):
        return [(f.name, describe_type(f.type)) for f in data_type]
    if pa.types.is_map(data_type):
        return "map", describe_type(data_type.item_type)
    return ("list", describe_type(data_type.value_type)) if pa.types.is_list(data_type) else str(data_type)


def read_expected_table(spark: SparkSession, table: EvolvingTable) -> ExpectedTable:
    key_columns = "".join(f", {table.format_key_expression(key)} as key{i}" for i, key in enumerate(table.keys))
    result = spark.sql(f"select *{key_columns} from {table.name}").toArrow()
    table_columns = result.select(range(result.num_columns - len(table.keys)))
    keys = {
        r["id"]: {k.get_directory_name(): r[f"key{i}"] for i, k in enumerate(table.keys)} for r in result.to_pylist()
    }
    assert len(keys) == len(result)
    return ExpectedTable(table_columns.schema, {row["id"]: row for row in table_columns.to_pylist()}, keys)


def check_view(root: Path, expected: ExpectedTable) -> None:
    ids = []
    for file in list_data_files(root):
        segments = (name.partition("=") for name in file.relative_to(root).parts[:-1] if name != "unpartitioned")
        path_values = {k: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, _, v in segments}
        columns = [f for f in expected.schema if "@hive" not in root.name or f.name not in path_values]
        content = read_file(file)
        assert describe_type(pa.struct(content.schema)) == describe_type(pa.struct(columns)), file
        for row in content.to_pylist():
            assert row == {f.name: expected.rows[row["id"]][f.name] for f in columns}, file
            assert path_values.items() <= expected.keys[row["id"]].items(), file
            ids.append(row["id"])
    assert sorted(ids) == sorted(expected.rows), root
    lines = (root / ".rows.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["id"] for line in lines) == sorted(expected.rows), root


def check_text_round_trip(mount: Mount, expected: ExpectedTable) -> None:
    """Loads .rows.csv and .rows.jsonl into a new table with the same columns, and expects the same rows."""
    columns = (mount / "db/t/.meta/schema.sql").read_text().removeprefix("create table t ").split(" using iceberg")[0]
    for extension in "csv", "jsonl":
        mount.ctl("db", f"create table copy {columns}")
        mount.write_file(f"db/copy/rows.{extension}", (mount / f"db/t/.rows.{extension}").read_bytes())
        check_view(mount / "db/copy", expected)
        mount.ctl("db", "drop table copy purge")


@pytest.mark.parametrize("format_version", [2, 3])
def test_every_view_equals_select_star(mnt: Mount, spark: SparkSession, catalog: str, format_version: int) -> None:
    table = EvolvingTable(spark, catalog, format_version, 10 * SEED + format_version)
    rng = random.Random(SEED)
    expected_by_snapshot: dict[int, ExpectedTable] = {}
    for _ in range(STEP_COUNT):
        expected = read_expected_table(spark, table)
        metadata = json.loads((mnt / "db/t/.meta/metadata.json").read_text())
        expected_by_snapshot.setdefault(metadata["current-snapshot-id"], expected)
        spec_id = rng.choice(metadata["partition-specs"])["spec-id"]
        for view in "", "@hive", "@stored", "@stored@hive", f"@spec{spec_id}":
            check_view(mnt / f"db/t{view}", expected)
        snapshot_id = rng.choice(list(expected_by_snapshot))
        check_view(mnt / f"db/t@{snapshot_id}", expected_by_snapshot[snapshot_id])
        check_text_round_trip(mnt, expected)
        print(table.run_random_statement()[:300])

    expected = read_expected_table(spark, table)
    for reader, read in (get_path_readers(spark) | {"pyarrow": read_pyarrow_without_keys}).items():
        assert sorted(read(mnt / "db/t")["id"].to_pylist()) == sorted(expected.rows), reader
    mnt.ctl("db/t", "compact")
    check_view(mnt / "db/t", expected)
    assert read_expected_table(spark, table) == expected
