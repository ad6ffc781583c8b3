"""The number of bytes that reads through the mount fetch from the object store."""

import random
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from harness.mounts import Mounter
from harness.readers import list_data_files
from servers import s3
from servers.proxy import Proxy
from warehouses.setups import WarehouseSetup, create_table

MIB = 1 << 20


def test_column_read_fetches_only_its_ranges_and_a_second_read_is_cached(
    mount: Mounter, hadoop_s3: WarehouseSetup, store: s3.S3Server, tmp_path: Path
) -> None:
    rng = random.Random(1)
    rows = pa.table({"id": range(40_000), "payload": [rng.randbytes(1000) for _ in range(40_000)]})
    pq.write_table(rows, tmp_path / "rows.parquet")
    writer = hadoop_s3.start_mount(mount)
    table = create_table(writer, "(id bigint, payload binary)")
    writer.write_file(f"{table}/rows.parquet", (tmp_path / "rows.parquet").read_bytes())

    with closing(Proxy(store.port)) as proxy:
        reader = hadoop_s3.with_properties({"s3.endpoint": f"http://127.0.0.1:{proxy.port}"}).start_mount(mount, "1h")
        [file] = list_data_files(reader / table)
        size = file.stat().st_size
        assert pq.ParquetFile(file).read(["id"])["id"].to_pylist() == rows["id"].to_pylist()
        assert proxy.bytes_received < 6 * MIB < size / 6

        content = file.read_bytes()
        assert pq.read_table(pa.BufferReader(content))["payload"].to_pylist() == rows["payload"].to_pylist()
        assert proxy.bytes_received < size + 4 * MIB

        reader.stop()
        reader.start()
        previous_byte_count = proxy.bytes_received
        assert file.read_bytes() == content
        assert proxy.bytes_received - previous_byte_count < MIB / 10
