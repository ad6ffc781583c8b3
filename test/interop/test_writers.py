"""Programs without Iceberg support write into a table by path."""

import csv
import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from harness import get_java_home
from harness.mounts import Mount, Mounter
from harness.readers import connect_duckdb, read_sorted_rows

COLUMNS = ("id", "name", "age", "year")
INITIAL_ROWS = [("001", "张三", 21, "2018"), ("002", "李四", 18, "2017")]
NEW_ROW = ("011", "Sam", 21, "2018")
CREATE_TABLE = "create table t (id string, name string, age int, year string) partitioned by (year)"

Row = tuple[str, str, int, str]


def count_snapshots(table: Path) -> int:
    with (table / ".meta/snapshots.csv").open() as listing:
        return len(list(csv.DictReader(listing)))


def make_duckdb_writer(name: str, options: str) -> Callable[[pa.Table, Path], None]:
    def write_rows(rows: pa.Table, table: Path) -> None:
        with connect_duckdb() as connection:
            connection.register("people", rows)
            connection.execute(f"copy people to '{table / name}' ({options})")

    return write_rows


def write_dataset(rows: pa.Table, table: Path) -> None:
    ds.write_dataset(
        rows,
        table,
        format="parquet",
        partitioning=["year"],
        partitioning_flavor="hive",
        existing_data_behavior="overwrite_or_ignore",
    )


WRITERS: dict[str, Callable[[pa.Table, Path], object]] = {
    "pandas csv": lambda rows, table: rows.to_pandas().to_csv(table / "x.csv", index=False),
    "pandas gzip": lambda rows, table: rows.to_pandas().to_csv(table / "x.csv.gz", index=False),
    "pandas json": lambda rows, table: rows.to_pandas().to_json(table / "x.jsonl", orient="records", lines=True),
    "pandas parquet": lambda rows, table: rows.to_pandas().to_parquet(table / "x.parquet"),
    "pandas partitioned": lambda rows, table: rows.to_pandas().to_parquet(table, partition_cols=["year"]),
    "pyarrow file": lambda rows, table: pq.write_table(rows, table / "x.parquet"),
    "pyarrow dataset": write_dataset,
    "polars csv": lambda rows, table: pl.DataFrame(rows).write_csv(table / "x.csv"),
    "polars parquet": lambda rows, table: pl.DataFrame(rows).write_parquet(table / "x.parquet"),
    "polars sink": lambda rows, table: pl.LazyFrame(rows).sink_parquet(table / "x.parquet"),
    "polars partitioned": lambda rows, table: pl.DataFrame(rows).write_parquet(table, partition_by="year"),
    "duckdb csv": make_duckdb_writer("x.csv", "header"),
    "duckdb parquet": make_duckdb_writer("x.parquet", "format parquet"),
    "duckdb partitioned": make_duckdb_writer("", "format parquet, partition_by (year), append"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_library_inserts_exactly_its_rows_each_time(mnt: Mount, writer: str) -> None:
    mnt.ctl("db", CREATE_TABLE)
    rows = pa.Table.from_pandas(pd.DataFrame(INITIAL_ROWS, columns=COLUMNS), preserve_index=False)
    WRITERS[writer](rows, mnt / "db/t")
    assert read_sorted_rows(mnt / "db/t", *COLUMNS) == INITIAL_ROWS
    WRITERS[writer](rows, mnt / "db/t")
    assert read_sorted_rows(mnt / "db/t", *COLUMNS) == sorted(INITIAL_ROWS * 2)


def test_duckdb_repeats_an_overwrite_in_one_session(mnt: Mount) -> None:
    mnt.ctl("db", "create table t (id int, kind string) partitioned by (kind)")
    with connect_duckdb() as connection:
        for value in range(3):
            connection.execute(f"copy (select {value} id, 'a' kind) to '{mnt / 'db/t/.overwrite/x.csv'}'")
            assert read_sorted_rows(mnt / "db/t", "id") == [(value,)]


DUCKDB_NAMES = ["x.csv", "x.csv.gz", "x.csv.zst", "x.jsonl", "x.parquet"]


@pytest.mark.parametrize("name", [*DUCKDB_NAMES, ".overwrite-all/x.csv"])
def test_a_query_that_fails_while_duckdb_copies_leaves_no_row(mnt: Mount, name: str) -> None:
    mnt.ctl("db", "create table t (id long)")
    query = "select case when range < 900000 then range else error('late') end as id from range(1000000)"
    with connect_duckdb() as connection:
        for previous_rows in [], [(-1,)]:  # The second time the name exists, so DuckDB uses a temporary name.
            with pytest.raises(Exception, match="late"):
                connection.execute(f"copy ({query}) to '{mnt / 'db/t' / name}'")
            assert read_sorted_rows(mnt / "db/t", "id")[:9] == previous_rows
            if not name.endswith((".csv", ".jsonl")):  # A format with an end marker is never partially committed.
                assert count_snapshots(mnt / "db/t") == len(previous_rows)
            connection.execute(f"copy (select -1 id) to '{mnt / 'db/t' / name}'")


@pytest.mark.parametrize("name", DUCKDB_NAMES)
def test_rows_of_a_multithreaded_duckdb_copy_stay_after_unlink(mnt: Mount, name: str) -> None:
    mnt.ctl("db", "create table t (id long)")
    rows = "select range as id from range(3000000)"
    with connect_duckdb() as connection:
        connection.execute(f"copy ({rows}) to '{mnt / 'db/t' / name}'")
        (mnt / "db/t" / name).unlink()
        digest_query = "select count(*), sum(hash(id)) from"
        actual = connection.sql(f"{digest_query} '{mnt / 'db/t/*.parquet'}'").fetchall()
        assert actual == connection.sql(f"{digest_query} ({rows})").fetchall()


def test_failed_copies_leave_no_row_among_successful_ones_of_the_same_process(mnt: Mount) -> None:
    mnt.ctl("db", "create table t (id long)")

    def run_copy(number: int) -> None:
        failing_query = "select case when range < 200000 then -1 else error('late') end as id from range(300000)"
        should_fail = number % 4 == 0
        with connect_duckdb() as connection, pytest.raises(Exception, match="late") if should_fail else nullcontext():
            connection.execute(
                f"copy ({failing_query if should_fail else f'select {number} id'}) to '{mnt / f'db/t/{number}.csv'}'"
            )

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(run_copy, range(120)))
    assert read_sorted_rows(mnt / "db/t", "id")[:120] == [(number,) for number in range(120) if number % 4]


def test_removing_a_name_to_use_it_again_keeps_the_rows(mnt: Mount) -> None:
    mnt.ctl("db", "create table t (id int)")
    for value in range(3):
        (mnt / "db/t/x.csv").unlink(missing_ok=True)
        with (mnt / "db/t/x.csv").open("x") as file:
            file.truncate()
            file.write(f"id\n{value}\n")
    assert read_sorted_rows(mnt / "db/t", "id") == [(0,), (1,), (2,)]


def test_the_rerun_of_a_failed_parquet_writer_duplicates_no_row(mnt: Mount) -> None:
    mnt.ctl("db", "create table t (id long)")
    script = """if True:
        import sys, pyarrow as pa, pyarrow.parquet as pq
        path, first, count, status = sys.argv[1], *map(int, sys.argv[2:])
        with open(path, "wb") as file, pq.ParquetWriter(file, pa.schema({"id": pa.int64()})) as writer:
            for value in range(first, first + count):
                writer.write_table(pa.table({"id": [value]}))
        sys.exit(status)"""

    def run_job(*arguments: int) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-c", script, mnt / "db/t/x.parquet", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert run_job(0, 2, 3).returncode == 3
    assert "PermissionError" in run_job(0, 4, 0).stderr
    assert run_job(0, 2, 3).returncode == 3
    assert run_job(10, 1, 0).returncode == 0
    assert read_sorted_rows(mnt / "db/t", "id") == [(0,), (1,), (10,)]


def test_a_child_process_exit_does_not_commit_an_open_file(mnt: Mount) -> None:
    mnt.ctl("db", "create table t (id long)")
    with (mnt / "db/t/x.csv").open("w") as file:
        print("id\n1", file=file, flush=True)
        subprocess.run(["false"], check=False)
        print(2, file=file)
    assert (count_snapshots(mnt / "db/t"), read_sorted_rows(mnt / "db/t", "id")) == (1, [(1,), (2,)])


def test_a_descriptor_sent_to_an_older_process_keeps_the_file_open(mnt: Mount) -> None:
    mnt.ctl("db", "create table t (id long)")
    receiver_script = """if True:
        import os, socket
        channel = socket.socket(fileno=0)
        channel.send(b"r")
        (file,) = socket.recv_fds(channel, 1, 1)[1]
        channel.send(b"h")
        channel.recv(1)
        os.write(file, b"2\\n")
        os.close(file)"""
    sender_socket, receiver_socket = socket.socketpair()
    with (
        receiver_socket,
        subprocess.Popen([sys.executable, "-c", receiver_script], stdin=receiver_socket),
        sender_socket,
    ):
        sender_socket.recv(1)
        mnt.write_file("db/t/first.csv", "id\n0\n")  # The daemon caches that the receiver has no file open.
        with (mnt / "db/t/x.csv").open("w") as file:
            print("id\n1", file=file, flush=True)
            socket.send_fds(sender_socket, [b"f"], [file.fileno()])
            sender_socket.recv(1)
        assert count_snapshots(mnt / "db/t") == 1
    assert (count_snapshots(mnt / "db/t"), read_sorted_rows(mnt / "db/t", "id")) == (2, [(0,), (1,), (2,)])


SparkWriter = Callable[[Path, list[Row], str], str]


@pytest.fixture(scope="module")
def spark_writer(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SparkWriter]:
    """spark_writer(table, rows, "append" | "dynamic" | "static") returns "ok" or the error message."""
    command = [sys.executable, "-P", Path(__file__).parent / "harness/plain_spark.py"]
    work_directory = tmp_path_factory.mktemp("plain-spark")
    env = os.environ | {"JAVA_HOME": str(get_java_home())}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=work_directory, env=env
    ) as spark:

        def write_rows(table: Path, rows: list[Row], write_mode: str) -> str:
            query = f"select * from values {', '.join(map(repr, rows))} as t({', '.join(COLUMNS)})"
            mode, overwrite = ("append", "static") if write_mode == "append" else ("overwrite", write_mode)
            job = {"query": query, "mode": mode, "overwrite": overwrite, "path": str(table)}
            print(json.dumps(job), file=spark.stdin, flush=True)
            return spark.stdout.readline().strip()

        yield write_rows


def create_people_table(mnt: Mount, spark_writer: SparkWriter, create_statement: str = CREATE_TABLE) -> Path:
    (mnt / "db").mkdir(exist_ok=True)
    mnt.ctl("db", create_statement)
    assert spark_writer(mnt / "db/t", INITIAL_ROWS, "append") == "ok"
    assert read_sorted_rows(mnt / "db/t", *COLUMNS) == INITIAL_ROWS
    return mnt / "db/t"


def test_plain_spark_appends_and_cannot_overwrite_by_default(mnt: Mount, spark_writer: SparkWriter) -> None:
    table = create_people_table(mnt, spark_writer)
    new_rows = [NEW_ROW, ("012", "a:b/c", 1, "20 19:x")]
    assert spark_writer(table, new_rows, "append") == "ok"
    rows, snapshot_count = read_sorted_rows(table, *COLUMNS), count_snapshots(table)
    assert rows == INITIAL_ROWS + new_rows
    assert (table / "_SUCCESS").exists()

    for write_mode in ("dynamic", "static"):
        assert spark_writer(table, [("013", "Al", 2, "2000"), NEW_ROW], write_mode).startswith("failed")
        assert (read_sorted_rows(table, *COLUMNS), count_snapshots(table)) == (rows, snapshot_count)


@pytest.mark.parametrize(
    ("partitioning", "evolution"),
    [("partitioned by (year)", ""), ("partitioned by (year)", "add age"), ("", "add year")],
)
def test_plain_spark_overwrites_with_allow_delete(
    mount: Mounter, warehouse: Path, spark_writer: SparkWriter, partitioning: str, evolution: str
) -> None:
    mnt = mount(warehouse, "--allow-delete")
    table = create_people_table(mnt, spark_writer, CREATE_TABLE.replace("partitioned by (year)", partitioning))
    mnt.write_file("db/t/both.csv", "id,name,age,year\n003,Wu,30,2018\n004,Li,40,2017\n")
    previous_rows = read_sorted_rows(table, *COLUMNS)
    mnt.ctl("db/t", "tag before")
    if evolution:
        mnt.ctl("db/t", evolution)

    assert spark_writer(table, [NEW_ROW], "dynamic") == "ok"
    assert read_sorted_rows(table, *COLUMNS) == [INITIAL_ROWS[1], ("004", "Li", 40, "2017"), NEW_ROW]
    assert spark_writer(table, [INITIAL_ROWS[0]], "static") == "ok"
    assert read_sorted_rows(table, *COLUMNS) == [INITIAL_ROWS[0]]
    assert read_sorted_rows(mnt / "db/t@before", *COLUMNS) == previous_rows
