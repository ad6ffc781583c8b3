"""Several mounts commit concurrently to one table with default properties."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.mounts import Mount, Mounter
from harness.readers import read_sorted_rows
from warehouses.setups import WarehouseSetup, create_table


@pytest.mark.parametrize(
    ("setup", "commit_count"),
    [("hadoop_local", 400), ("hadoop_s3", 60), ("rest_s3", 60), ("postgres_local", 60), ("sqlite_local", 60)],
    indirect=["setup"],
)
def test_every_insert_of_three_mounts_is_committed_once(
    mount: Mounter, setup: WarehouseSetup, commit_count: int
) -> None:
    mounts = [setup.start_mount(mount) for _ in range(3)]
    table = create_table(mounts[0], "(id int)")

    def insert_rows(writer_index: int) -> None:
        for number in range(writer_index, commit_count, 3):
            mounts[writer_index].write_file(f"{table}/{number}.csv", f"id\n{number}\n")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(insert_rows, range(3)))
    for mnt in mounts:
        assert read_sorted_rows(mnt / table, "id") == [(number,) for number in range(commit_count)]


@pytest.mark.parametrize("setup", ["hadoop_local", "hadoop_hdfs", "hive_hdfs", "rest_s3"], indirect=True)
def test_concurrent_overwrites_leave_the_rows_of_one_writer(mount: Mounter, setup: WarehouseSetup) -> None:
    mounts = [setup.start_mount(mount) for _ in range(3)]
    table = create_table(mounts[0], "(id int, writer int, part string) partitioned by (part)")
    mounts[0].write_file(f"{table}/other.csv", "id,writer,part\n0,0,other\n")

    def overwrite_partition(writer_index: int, round_index: int) -> None:
        rows = "".join(f"{round_index * 10 + i},{writer_index},raced\n" for i in range(3))
        mounts[writer_index].write_file(f"{table}/.overwrite/new.csv", "id,writer,part\n" + rows)

    with ThreadPoolExecutor(3) as pool:
        for round_index in range(5):
            list(pool.map(overwrite_partition, range(3), [round_index] * 3))
            actual = read_sorted_rows(mounts[0] / table / "part=raced", "id", "writer")
            assert actual in [[(round_index * 10 + i, writer_index) for i in range(3)] for writer_index in range(3)]
    assert read_sorted_rows(mounts[1] / table / "part=other", "id") == [(0,)]


@pytest.mark.parametrize("setup", ["hadoop_hdfs", "hadoop_s3", "hive_hdfs", "rest_s3"], indirect=True)
def test_three_mounts_share_one_load_history(mount: Mounter, setup: WarehouseSetup, tmp_path: Path) -> None:
    mounts = [setup.start_mount(mount) for _ in range(3)]
    table = create_table(mounts[0], "(id int)")
    for number in range(9):
        (tmp_path / f"{number}.csv").write_text(f"id\n{number}\n")

    def run_rsync(mnt: Mount) -> None:
        subprocess.run(["rsync", "-a", f"{tmp_path}/", mnt / table], check=True)

    def remove_names(index: int) -> None:
        for number in (index, index + 3):
            (mounts[index] / table / f"{number}.csv").unlink()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_rsync, mounts))
        assert read_sorted_rows(mounts[0] / table, "id") == [(number,) for number in range(9)]
        # These commits have no snapshot, so a REST catalog accepts them concurrently.
        list(pool.map(remove_names, range(3)))
    mounts[0].ctl(table, "expire older than 0s")
    run_rsync(setup.start_mount(mount))
    assert read_sorted_rows(mounts[1] / table, "id") == sorted((number,) for number in [*range(9), *range(6)])
