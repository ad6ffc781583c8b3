"""Old metadata files are deleted in remote stores and behind a REST catalog too."""

import json

import pytest

from harness.mounts import Mounter
from harness.readers import read_sorted_rows
from warehouses.setups import WarehouseSetup, create_table


@pytest.mark.parametrize("setup", ["hadoop_hdfs", "hadoop_s3", "rest_s3"], indirect=True)
def test_metadata_log_is_bounded_and_an_idle_mount_finds_the_latest_version(
    mount: Mounter, setup: WarehouseSetup
) -> None:
    writer, reader = setup.start_mount(mount), setup.start_mount(mount)
    table = create_table(writer, "(id int) tblproperties ('icefs.metadata.previous-versions-max-bytes'='1')")
    assert read_sorted_rows(reader / table, "id") == []
    for value in range(8):
        writer.write_file(f"{table}/{value}.csv", f"id\n{value}\n")
    metadata_log = json.loads((writer / table / ".meta/metadata.json").read_text())["metadata-log"]
    assert len(metadata_log) == (4 if setup.catalog == "hadoop" else 5)
    assert "deleted 0 files" in writer.ctl(table, "remove orphans older than 0s")
    assert "expired 7 snapshots" in writer.ctl(table, "expire older than 0s")
    assert read_sorted_rows(reader / table, "id") == [(value,) for value in range(8)]
    assert "not deleted" not in writer.read_log()
    writer.ctl(table.removesuffix("/t"), "drop table t purge")
