"""Maintenance of one table does not delete the files that another table stores in its directory."""

import json

import pytest

from harness.mounts import Mounter
from harness.readers import path_exists, read_sorted_rows
from warehouses.setups import WarehouseSetup, make_unique_name


@pytest.mark.parametrize("setup", ["rest_s3", "hadoop_s3"], indirect=True)
def test_shared_directory_blocks_purge_but_not_expiry(mount: Mounter, setup: WarehouseSetup) -> None:
    mnt, namespace = setup.start_mount(mount), make_unique_name("db")
    (mnt / namespace).mkdir()
    host_table, guest_table = f"{namespace}/host", f"{namespace}/guest"
    mnt.ctl(namespace, "create table host (id int)")
    location = json.loads((mnt / host_table / ".meta/metadata.json").read_text())["location"]
    mnt.ctl(namespace, f"create table guest (id int) tblproperties ('write.data.path'='{location}/data')")
    mnt.write_file(f"{host_table}/1.csv", "id\n1\n")
    mnt.write_file(f"{guest_table}/2.csv", "id\n2\n")

    mnt.ctl(host_table, "truncate")
    mnt.ctl(host_table, "expire older than 0s")
    assert "expired 1 snapshots, deleted 3 files" in (mnt / host_table / ".ctl").read_text()
    with pytest.raises(PermissionError):
        mnt.write_file(f"{namespace}/.ctl", "drop table host purge\n")
    assert f"table {namespace}.guest needs" in (mnt / namespace / ".ctl").read_text()
    assert read_sorted_rows(mnt / guest_table, "id") == [(2,)]

    mnt.ctl(namespace, "drop table guest purge")
    mnt.ctl(namespace, "drop table host purge")
    assert not path_exists(mnt / host_table)
