"""Random upserts have the result of Spark's MERGE in each format version and write mode.

ICEFS_TEST_SEED and ICEFS_TEST_UPSERTS set the random seed and the number of upserts.
"""

import json
import os
import random
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet
from pyiceberg.table import StaticTable
from pyspark.sql import SparkSession

from harness.metadata import find_latest_metadata_file
from harness.mounts import Mount, run_icefs

SEED = int(os.environ.get("ICEFS_TEST_SEED", "1"))
UPSERT_COUNT = int(os.environ.get("ICEFS_TEST_UPSERTS", "4"))

COLUMNS = "id bigint, name string, price decimal(20,2), ts timestamp, score double, tags array<int>"
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "name": pa.string(),
        "price": pa.decimal128(20, 2),
        "ts": pa.timestamp("us", "UTC"),
        "score": pa.float64(),
        "tags": pa.list_(pa.int32()),
    }
)
VALUES: dict[str, list[object]] = {
    "id": [-(2**63), *range(-3, 40), 2**63 - 1],
    "name": ["", "a", "A", "é", "张三", *(f"a name that is longer than a bound {i}" for i in range(12))],
    "price": [Decimal(text) for text in ("-1.28", "0.00", "0.10", "123456789012345678.90")],
    "ts": [datetime(year, 12, 31, 23, 59, 59, 999999, UTC) for year in (1969, 2020, 2021)],
    "score": [0.5, -1e300, float("inf")],
    "tags": [[], [1], [None, 2]],
}
KEYS = [["id"], ["name"], ["id", "ts"], ["price", "name"]]
SPEC_CHANGES = ["add bucket(3, id)", "add years(ts)", "replace bucket(3, id) with truncate(1, name)", "drop years(ts)"]
TABLES = {
    f"v{version}_{mode[:4]}": (version, mode) for version in (1, 2, 3) for mode in ("copy-on-write", "merge-on-read")
}


def generate_rows(rng: random.Random, columns: list[str], key: list[str], max_count: int) -> pa.Table:
    """Returns rows whose key is distinct and not null."""
    rows = [{c: rng.choice(VALUES[c] + ([] if c in key else [None])) for c in columns} for _ in range(max_count)]
    if key:
        rows = list({tuple(row[c] for c in key): row for row in rows}.values())
    return pa.Table.from_pylist(rows, pa.schema(SCHEMA.field(c) for c in columns))


def format_rows(rows: pa.Table) -> list[str]:
    return sorted(json.dumps(row, default=str) for row in rows.select(SCHEMA.names).to_pylist())


def read_lineage(spark: SparkSession, table: str) -> dict[int, dict[str, object]]:
    rows = spark.sql(f"select *, _row_id, _last_updated_sequence_number from {table}").toArrow().to_pylist()
    rows_by_id = {row["_row_id"]: row for row in rows}
    assert len(rows_by_id) == len(rows)
    return rows_by_id


def check_lineage(
    before: dict[int, dict[str, object]], after: dict[int, dict[str, object]], rows: pa.Table, key: list[str]
) -> None:
    """Every row keeps its ID, and only an updated row gets the sequence number of the upsert."""
    sequence_number = max(row["_last_updated_sequence_number"] for row in after.values())
    updates = {tuple(row[c] for c in key): row for row in rows.to_pylist()}
    for row_id, old_row in before.items():
        assert old_row["_last_updated_sequence_number"] < sequence_number
        update = updates.get(tuple(old_row[c] for c in key))
        changes = update | {"_last_updated_sequence_number": sequence_number} if update else {}
        assert after[row_id] == old_row | changes


def test_upsert_equals_merge(mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path, tmp_path: Path) -> None:
    rng, source = random.Random(SEED), tmp_path / "rows.parquet"
    mnt.ctl("db", f"create table expected ({COLUMNS})")
    for name, (version, mode) in TABLES.items():
        delete_mode = "merge-on-read" if version > 1 else "copy-on-write"
        properties = f"'format-version'='{version}', 'write.merge.mode'='{mode}', 'write.delete.mode'='{delete_mode}'"
        mnt.ctl("db", f"create table {name} ({COLUMNS}) tblproperties ({properties})")

    for step in range(UPSERT_COUNT):
        if step % 3 == 0:
            parquet.write_table(generate_rows(rng, SCHEMA.names, [], 30), source)
            for name in "expected", *TABLES:
                mnt.write_file(f"db/{name}/{step}.parquet", source.read_bytes())
        if step % 4 == 1:  # Spark's delete files then lie beside ours.
            predicate = f"id % 4 = {rng.randrange(4)}"
            for name in "expected", *TABLES:
                spark.sql(f"delete from {catalog}.db.{name} where {predicate}")

        key = KEYS[(SEED + step) % len(KEYS)]
        columns = [c for c in SCHEMA.names if c in (*key, "id", "name", "ts") or step % 2 == 0 or rng.random() < 0.4]
        rows = generate_rows(rng, rng.sample(columns, len(columns)), key, rng.choice([5, 40]))
        parquet.write_table(rows, source)
        spark.createDataFrame(rows).createOrReplaceTempView("upserted")
        spark.sql(
            f"merge into {catalog}.db.expected t using upserted s on {' and '.join(f't.{c} = s.{c}' for c in key)} "
            f"when matched then update set {', '.join(f'{c} = s.{c}' for c in columns)} "
            f"when not matched then insert ({', '.join(columns)}) values ({', '.join(f's.{c}' for c in columns)})"
        )
        expected = format_rows(spark.table(f"{catalog}.db.expected").toArrow())

        for name, (version, _) in TABLES.items():
            table = f"{catalog}.db.{name}"
            if step < len(SPEC_CHANGES):
                mnt.ctl(f"db/{name}", SPEC_CHANGES[step])
            lineage = read_lineage(spark, table) if version == 3 else {}
            run_icefs("load", mnt / f"db/{name}", source, "--upsert", "--key", ",".join(key))
            assert format_rows(spark.table(table).toArrow()) == expected, (step, name)
            metadata_file = find_latest_metadata_file(warehouse / "db" / name)
            pyiceberg_rows = StaticTable.from_metadata(str(metadata_file)).scan().to_arrow()
            assert format_rows(pyiceberg_rows) == expected, (step, name)
            if version == 3:
                check_lineage(lineage, read_lineage(spark, table), rows, key)
    spark.catalog.dropTempView("upserted")
