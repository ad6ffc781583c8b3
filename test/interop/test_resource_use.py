"""The daemon's peak memory, and the bytes that it reads to serve a split table."""

import os
import re
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from harness.inotify import watch_opens
from harness.mounts import Mount, Mounter
from harness.readers import connect_duckdb

MIB = 1 << 20
# Detects a deadlock. It is not a performance assertion.
TIMEOUT_SECONDS = 600
CREATE_TABLE = "create table {} (id bigint, k int, payload string) partitioned by (k)"


def get_peak_mib(mount: Mount) -> int:
    assert mount.daemon
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{mount.daemon.pid}/status").read_text())[0]) // 1024


def run_query(query: str) -> list[tuple[object, ...]]:
    with connect_duckdb() as database:
        return database.execute(query).fetchall()


def assert_ids(directory: Path, row_count: int, copy_count: int) -> None:
    expected = [(copy_count * row_count, copy_count * sum(range(row_count)))]
    assert run_query(f"select count(*), sum(id) from '{directory}/**/*.parquet'") == expected


def write_input(path: Path, row_count: int) -> Path:
    """Writes rows of 1 KB that compress quickly. As Parquet they are one row group, with pages of up to 100 MB."""
    rows = f"select i id, (i % 8)::int k, i || repeat('x', 1000) payload from range({row_count}) t(i)"
    options = f"(row_group_size {row_count}, dictionary_size_limit 1)" if path.suffix == ".parquet" else ""
    run_query(f"copy ({rows}) to '{path}' {options}")
    return path


def run_script(script: str, *arguments: str | Path) -> None:
    subprocess.run(["bash", "-eo", "pipefail", "-c", script, "bash", *arguments], check=True, timeout=TIMEOUT_SECONDS)


def test_one_large_row_group_stays_under_512_mib(mnt: Mount, tmp_path: Path) -> None:
    source = tmp_path / "wide.parquet"
    columns = ", ".join(f"i || repeat('{name}', 1000) {name}" for name in "abcdef")
    rows = f"select i id, (i % 8)::int k, {columns} from range(90000) t(i)"
    run_query(f"copy ({rows}) to '{source}' (dictionary_size_limit 1)")
    assert pq.read_metadata(source).row_group(0).total_byte_size > 512 * MIB
    mnt.ctl("db", CREATE_TABLE.format("t").replace("payload string", ", ".join(f"{name} string" for name in "abcdef")))
    run_script('cp "$1" "$2"', source, mnt / "db/t")
    assert get_peak_mib(mnt) < 512
    assert run_query(f"select count(*) from '{mnt / 'db/t'}/**/*.parquet' where f = id || repeat('f', 1000)") == [
        (90000,)
    ]


@pytest.mark.parametrize("name", ["input.parquet", "input.csv"])
def test_twenty_inserts_at_once_stay_under_1_gib(mnt: Mount, tmp_path: Path, name: str) -> None:
    source = write_input(tmp_path / name, 80_000)
    mnt.ctl("db", CREATE_TABLE.format("t"))
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda index: run_script('cp "$1" "$2"', source, mnt / f"db/t/{index}-{name}"), range(20)))
    assert get_peak_mib(mnt) < 1024
    assert_ids(mnt / "db/t", 80_000, 20)


def test_idle_writers_and_readers_do_not_block_other_operations(mnt: Mount, tmp_path: Path) -> None:
    row_count, writer_count = 60_000, 10
    text = write_input(tmp_path / "input.csv", row_count).read_bytes()
    for table in ("source", "piped", "interleaved"):
        mnt.ctl("db", CREATE_TABLE.format(table))
    run_script('cp "$1" "$2"', write_input(tmp_path / "input.parquet", row_count), mnt / "db/source")
    with ExitStack() as stack:
        for _ in range(10):
            command = [os.environ["ICEFS_BIN"], "cat", mnt / "db/source"]
            reader = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            assert reader.stdout and reader.stdout.read(MIB)
        # One thread writes to all files round-robin. Together their rows are twice the memory budget for rows.
        paths = [mnt / f"db/interleaved/{index}.csv" for index in range(writer_count)]
        writers = [stack.enter_context(path.open("wb", buffering=0)) for path in paths]
        for offset in range(0, len(text), 8 * MIB):
            for writer in writers:
                writer.write(text[offset : offset + 8 * MIB])

        run_script('"$ICEFS_BIN" cat "$1" | cat > "$2"', mnt / "db/source", mnt / "db/piped/a.csv")
        run_script('cp "$1" "$2"', tmp_path / "input.parquet", mnt / "db/piped")
        run_script('"$ICEFS_BIN" ctl "$1" compact', mnt / "db/piped")
        assert_ids(mnt / "db/piped", row_count, 2)
    assert get_peak_mib(mnt) < 1024
    assert_ids(mnt / "db/interleaved", row_count, writer_count)


def scan_with_duckdb(table: Path) -> None:
    assert run_query(f"select count(*) from '{table}/**/*.parquet' where x >= 0") == [(400_000,)]


def scan_with_pyarrow(table: Path) -> None:
    assert ds.dataset(table).to_table().num_rows == 400_000


def scan_with_cat(table: Path) -> None:
    sizes = subprocess.check_output(["find", table, "-name", "*.parquet", "-printf", "%s\n"]).split()
    content = subprocess.check_output(["bash", "-ec", 'find "$1" -name "*.parquet" | xargs cat', "bash", table])
    assert len(content) == sum(map(int, sizes))


@pytest.mark.parametrize("size_ratio", [1.5, 3])
@pytest.mark.parametrize("scan_table", [scan_with_duckdb, scan_with_pyarrow, scan_with_cat])
def test_split_table_larger_than_the_cache_is_read_at_most_twice(
    mnt: Mount, mount: Mounter, warehouse: Path, scan_table: Callable[[Path], None], size_ratio: float
) -> None:
    mnt.ctl("db", "create table t (k int, x double)")
    generator = np.random.default_rng(1)
    for index in range(8):
        rows = pa.table({"k": generator.integers(0, 20, 50_000, "int32"), "x": generator.random(50_000)})
        pq.write_table(rows, mnt / f"db/t/{index}.parquet")
    mnt.ctl("db/t", "add k")
    sources = sorted((warehouse / "db/t/data").glob("*.parquet"))
    cache_bytes = int(sum(path.stat().st_size for path in sources) / size_ratio)
    small = mount(warehouse, "--cache-size", str(cache_bytes))
    assert len(list((small / "db/t").glob("k=*"))) == 20

    with watch_opens(warehouse / "db/t/data") as open_counts:
        scan_table(small / "db/t")
    assert sorted(open_counts) == sources
    assert max(open_counts.values()) <= 2
    if size_ratio > 1.5:
        small.stop()  # which removes what was retained past the bound
    assert sum(path.stat().st_size for path in small.cache_dir.glob("*/files/*")) <= cache_bytes
