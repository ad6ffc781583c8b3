"""Which data files, and which of their columns, a listing reads."""

import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from harness.inotify import watch_opens
from harness.mounts import Mount


def find_parquet_files(directory: Path, *find_arguments: str) -> list[str]:
    command = ["find", directory, "-name", "*.parquet", *find_arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


@pytest.fixture
def data_directory(mnt: Mount, warehouse: Path) -> Path:
    """The data directory of db/t: two files for each of three months, each with rows for four days."""
    mnt.ctl("db", "create table t (id int, note string, ts timestamp) partitioned by (months(ts))")
    rows = "".join(f"{day},note {day},2021-0{month}-0{day} 12:00:00\n" for month in (1, 2, 3) for day in (1, 2, 3, 4))
    for name in "ab":
        mnt.write_file(f"db/t/{name}.csv", "id,note,ts\n" + rows)
    return warehouse / "db/t/data"


def test_find_opens_no_data_file(mnt: Mount, data_directory: Path) -> None:
    with watch_opens(data_directory) as open_counts:
        assert len(find_parquet_files(mnt / "db/t")) == 6
        mnt.ctl("db/t", "replace months(ts) with days(ts); rename column note to remark")
        assert len(find_parquet_files(mnt / "db/t@stored")) == 6
    assert open_counts.keys() == set()


def test_listing_a_month_reads_only_its_timestamps(mnt: Mount, data_directory: Path) -> None:
    mnt.ctl("db/t", "replace months(ts) with days(ts)")
    february_files = set((data_directory / "ts_month=2021-02").iterdir())
    for path in february_files:
        row_group = pq.read_metadata(path).row_group(0)
        with path.open("r+b") as file:
            for chunk in row_group.column(0), row_group.column(1):
                file.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
                file.write(b"\xff" * chunk.total_compressed_size)

    with watch_opens(data_directory) as open_counts:
        assert len(list((mnt / "db/t").glob("ts_month=*"))) == 3
    assert open_counts.keys() == set()
    with watch_opens(data_directory) as open_counts:
        days = sorted(path.name for path in (mnt / "db/t/ts_month=2021-02").glob("ts_day=*"))
        assert days == [f"ts_day=2021-02-0{day}" for day in (1, 2, 3, 4)]
        assert len(find_parquet_files(mnt / "db/t/ts_month=2021-02")) == 8
    assert open_counts.keys() == february_files


def test_sizes_and_partition_tuples_stay_cached_after_a_remount(mnt: Mount, data_directory: Path) -> None:
    mnt.ctl("db/t", "replace months(ts) with days(ts)")
    views = [mnt / "db" / view for view in ("t", "t@stored")]
    sizes = [sorted(find_parquet_files(view, "-printf", "%s %p\n")) for view in views]
    mnt.stop()
    mnt.start()
    with watch_opens(data_directory) as open_counts:
        assert [sorted(find_parquet_files(view, "-printf", "%s %p\n")) for view in views] == sizes
    assert open_counts.keys() == set()
