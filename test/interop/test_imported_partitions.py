"""Files from add_files, whose stored columns may conflict with their identity partition values."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc
from pyspark.sql import SparkSession

from harness import sort_rows
from harness.java_tables import commit_equality_deletes, make_field
from harness.mounts import Mount, run_icefs
from harness.readers import list_data_files, read_sorted_rows
from harness.spark import query_sorted_rows

# The directory of each file, and its stored column k, which has two rows.
STORED_KEYS = [
    ("k=a", pa.array(["a", "a"])),
    ("k=a", pa.array(["a", "z"])),
    ("k=a", pa.array(["a", None])),
    ("k=b", pa.array(["z", "z"])),
    ("k=b", pa.array([None, None], pa.string())),
    ("k=7", pa.array([8, 9])),
    ("k=__HIVE_DEFAULT_PARTITION__", pa.array(["z", "z"])),
]


def test_partition_values_override_stored_columns(
    mnt: Mount, spark: SparkSession, catalog: str, tmp_path: Path
) -> None:
    table, directory = f"{catalog}.db.t", mnt / "db/t"
    for index, (name, keys) in enumerate(STORED_KEYS):
        (tmp_path / "hive" / name).mkdir(parents=True, exist_ok=True)
        rows = pa.table({"id": [2 * index, 2 * index + 1], "k": keys})
        pq.write_table(rows, tmp_path / f"hive/{name}/{index}.parquet", store_schema=False)
    mnt.ctl("db", "create table t (id bigint, k string) partitioned by (k)")
    spark.sql(f"call {catalog}.system.add_files('db.t', '`parquet`.`{tmp_path}/hive`')")
    expected = dict(enumerate([*"aaaaaabbbb77", None, None]))

    def check_rows() -> None:
        rows = sort_rows(expected.items())
        assert query_sorted_rows(spark, f"select * from {table}") == rows
        for view in "t", "t@stored":
            assert read_sorted_rows(mnt / f"db/{view}", "id", "k") == rows, view
        lines = run_icefs("cat", directory).stdout.splitlines()[1:]
        assert sorted(lines) == sorted(f"{row_id},{key or ''}" for row_id, key in rows)

    check_rows()
    served_contents = [path.read_bytes() for path in list_data_files(directory)]
    is_served_as_stored = [path.read_bytes() in served_contents for path in sorted(tmp_path.glob("hive/k=a/*"))]
    assert is_served_as_stored == [True, False, False]

    keys = pa.table([[6], ["b"]], pa.schema([make_field("id", pa.int64(), 1), make_field("k", pa.string(), 2)]))
    commit_equality_deletes(spark, table, tmp_path / "deletes.parquet", keys, [1, 2], "k=b")
    del expected[6]
    check_rows()

    mnt.ctl("db/t", "replace k with bucket(2, id)")  # splits the files
    check_rows()
    assert read_sorted_rows(directory / "k=b", "id") == [(7,), (8,), (9,)]
    assert run_icefs("cat", directory / "k=z", check=False).stdout.splitlines()[1:] == []

    mnt.ctl("db/t", "delete id=2")  # copies the row that stores z in k=a
    mnt.write_file("db/t/k=b/.overwrite-all/new.csv", "id\n7\n")
    del expected[2], expected[8], expected[9]
    check_rows()
    mnt.ctl("db/t", "compact")
    check_rows()


def test_ordinary_files_are_served_as_stored(mnt: Mount, spark: SparkSession, catalog: str, warehouse: Path) -> None:
    """Includes the values that a footer's statistics cannot prove."""
    columns = "repeat('x', 200) a, '' b, double('nan') c, -1.5 d, date'2021-12-19' e, string(null) f, true g"
    spark.sql(
        f"create table {catalog}.db.t partitioned by (a, b, c, d, e, f, g, s.x) as "
        f"select id, {columns}, named_struct('x', nullif(1, 2)) s from range(0, 3, 1, 1)"
    )
    mnt.write_file("db/t/copy.csv", run_icefs("cat", mnt / "db/t").stdout)
    stored_contents = sorted(path.read_bytes() for path in (warehouse / "db/t/data").rglob("[!.]*.parquet"))
    assert len(stored_contents) == 2
    assert sorted(path.read_bytes() for path in list_data_files(mnt / "db/t")) == stored_contents


def test_orc_file_that_conflicts_with_its_partition_value_is_refused(
    mnt: Mount, spark: SparkSession, catalog: str, tmp_path: Path
) -> None:
    (tmp_path / "hive/k=a").mkdir(parents=True)
    orc.write_table(pa.table({"id": [1, 2], "k": ["a", "z"]}), tmp_path / "hive/k=a/1.orc")
    mnt.ctl("db", "create table t (id bigint, k string) partitioned by (k)")
    spark.sql(f"call {catalog}.system.add_files('db.t', '`orc`.`{tmp_path}/hive`')")
    assert query_sorted_rows(spark, f"select * from {catalog}.db.t") == [(1, "a"), (2, "a")]
    (path,) = list_data_files(mnt / "db/t")
    with pytest.raises(OSError, match="Operation not supported"):
        path.read_bytes()
    assert "is not known to have its partition's value" in mnt.read_log()
