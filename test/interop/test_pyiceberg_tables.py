"""Every type, in each form in which a file is served, compared with PyIceberg's scan."""

import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog

from harness.mounts import Mounter
from harness.readers import list_data_files, read_duckdb, read_file, read_polars, read_pyarrow

VALUES = {
    "flag": pa.scalar(True),
    "int": pa.scalar(-1, pa.int32()),
    "float": pa.scalar(0.5, pa.float32()),
    "small": pa.scalar(Decimal("-1.28"), pa.decimal128(5, 2)),
    "wide": pa.scalar(Decimal("-12345678901234567890.5"), pa.decimal128(30, 1)),
    "day": pa.scalar(date(1969, 12, 31)),
    "time": pa.scalar(time(23, 59, 59, 1)),
    "local": pa.scalar(datetime(2021, 12, 19, 10)),
    "instant": pa.scalar(datetime(2021, 12, 19, 10, tzinfo=UTC)),
    "text": pa.scalar("地"),
    "binary": pa.scalar(b"\x00\xff"),
    "fixed": pa.scalar(b"abc", pa.binary(3)),
    "list": pa.scalar([[1, None], None]),
    "struct": pa.scalar({"x": 1, "y": "a"}),
}


def test_stored_spliced_and_rewritten_files_read_as_one_table(mount: Mounter, warehouse: Path) -> None:
    uri = f"sqlite:///{warehouse}/catalog.db"
    catalog = SqlCatalog("default", uri=uri, warehouse=f"file://{warehouse}")
    catalog.create_namespace("db")
    rows = pa.table({"id": [1, 2]} | {name: pa.array([v.as_py(), None], v.type) for name, v in VALUES.items()})
    rows = rows.append_column("uuid", pa.array([uuid.UUID(int=7).bytes, None], pa.uuid()))
    table = catalog.create_table("db.t", rows.schema)
    table.append(rows)
    mnt = mount(warehouse, "--catalog", uri)
    (stored_file,) = (warehouse / "db/t/data").iterdir()
    assert [file.read_bytes() for file in list_data_files(mnt / "db/t")] == [stored_file.read_bytes()]

    next_id = 3
    for statement in (
        "rename column text to label",
        "add column added string",
        "alter column int type long",
        "add bucket(2, id)",
    ):
        mnt.ctl("db/t", statement)
        mnt.write_file("db/t/more.csv", f"id,small,time\n{next_id},0.01,00:00:01\n")
        next_id += 1
        expected = catalog.load_table("db.t").scan().to_arrow().sort_by("id")
        served_rows = [row for file in list_data_files(mnt / "db/t") for row in read_file(file).to_pylist()]
        assert sorted(served_rows, key=lambda row: row["id"]) == expected.to_pylist(), statement
        for read in read_duckdb, read_pyarrow, read_polars:
            # Each reader returns a different type for a UUID.
            columns = [name for name in expected.column_names if name != "uuid"]
            actual = read(mnt / "db/t").select(columns).sort_by("id")
            assert actual.to_pylist() == expected.select(columns).to_pylist(), f"{read.__name__} after {statement}"
