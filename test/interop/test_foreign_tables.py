"""Tables that Impala, Flink, Hive and Spark wrote, read from a directory other than their recorded location."""

import csv
import json
import os
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

from harness import sort_rows
from harness.mounts import Mount, Mounter
from harness.readers import get_path_readers, read_pyarrow_without_keys, read_sorted_rows

TABLES_DIRECTORY = os.environ.get("ICEFS_TEST_TABLES")
EXPECTED_BY_TABLE = json.loads(Path(TABLES_DIRECTORY, "expected.json").read_text()) if TABLES_DIRECTORY else {}

pytestmark = [
    pytest.mark.skipif(not TABLES_DIRECTORY, reason="ICEFS_TEST_TABLES is not set"),
    pytest.mark.parametrize("name", EXPECTED_BY_TABLE),
]


@pytest.fixture(scope="module")
def foreign_mount(module_mount: Mounter) -> Mount:
    return module_mount(Path(TABLES_DIRECTORY, "warehouse"), "--read-only")


def format_rows(rows: list) -> list[tuple[object, ...]]:
    """Returns sorted rows as text, in the format of expected.json."""

    def format_value(value: object) -> str:
        if isinstance(value, str) and value[:4].isdigit() and value[10:11] == "T":
            value = datetime.fromisoformat(value)
        if isinstance(value, datetime):
            return str(value.replace(tzinfo=None))
        return json.dumps(value) if isinstance(value, bool) else str(value)

    return sort_rows(map(format_value, row) for row in rows)


@pytest.mark.parametrize("view", ["", "@stored"])
def test_a_walk_of_the_files_gives_the_rows(foreign_mount: Mount, name: str, view: str) -> None:
    expected = EXPECTED_BY_TABLE[name]
    assert format_rows(read_sorted_rows(foreign_mount / (name + view), *expected["columns"])) == format_rows(
        expected["rows"]
    )


def test_the_text_files_give_the_rows(foreign_mount: Mount, name: str) -> None:
    expected = EXPECTED_BY_TABLE[name]
    csv_rows = csv.DictReader((foreign_mount / name / ".rows.csv").read_text().splitlines())
    lines = (foreign_mount / name / ".rows.jsonl").read_text().splitlines()
    jsonl_rows = [json.loads(line, parse_float=Decimal) for line in lines]
    for rows in csv_rows, jsonl_rows:
        assert format_rows([[row[c] for c in expected["columns"]] for row in rows]) == format_rows(expected["rows"])


@pytest.mark.parametrize("view", ["", "@hive"])
def test_path_readers_get_every_row(foreign_mount: Mount, spark: SparkSession, name: str, view: str) -> None:
    expected = EXPECTED_BY_TABLE[name]
    first_column = expected["columns"][0]
    for reader, read in (get_path_readers(spark) | ({} if view else {"pyarrow": read_pyarrow_without_keys})).items():
        values = read(foreign_mount / (name + view))[first_column].to_pylist()
        assert sorted(values) == sorted(row[0] for row in expected["rows"]), reader
