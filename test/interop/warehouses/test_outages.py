"""Lost replies, and servers that crash or hang during an operation."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from harness.mounts import Mount, Mounter
from harness.readers import list_data_files, path_exists, read_sorted_rows
from servers.hdfs import Hdfs
from servers.process import Server
from servers.proxy import Proxy
from warehouses import setups
from warehouses.setups import WarehouseSetup, create_table

SHORT_RETRY_PROPERTIES = {"icefs.remote.retry-for": "1s"}
TABLE_DEFINITION = "(id int, part int) partitioned by (part)"


def format_csv(ids: range) -> str:
    return "id,part\n" + "".join(f"{i},{i % 3}\n" for i in ids)


def read_ids(mnt: Mount, table: str) -> list[object]:
    return [row[0] for row in read_sorted_rows(mnt / table, "id")]


@dataclass
class ProxiedWarehouse:
    """A WarehouseSetup whose commit requests go through proxy."""

    setup: WarehouseSetup
    proxy: Proxy
    server: Server
    commit_pattern: bytes
    """Matches the request that atomically commits."""
    restart_server: Callable[[], None]


@pytest.fixture
def proxied(request: pytest.FixtureRequest) -> Iterator[ProxiedWarehouse]:
    get_fixture = request.getfixturevalue
    server: Server = get_fixture("hdfs").active_namenode if request.param == "namenode" else get_fixture(request.param)
    restart_server = server.start
    with closing(Proxy(server.port)) as proxy:
        match request.param:
            case "namenode":
                setup = replace(get_fixture("hadoop_hdfs"), warehouse=f"hdfs://127.0.0.1:{proxy.port}/proxied")
                commit_pattern = rb"rename2.*\.metadata\.json"

                def restart_server() -> None:
                    get_fixture("hdfs").restart_namenode(server)

            case "metastore":
                setup, commit_pattern = setups.use_hive_catalog(get_fixture("hadoop_hdfs"), proxy.port), b"alter_table"
            case "store":
                setup = get_fixture("hadoop_s3").with_properties({"s3.endpoint": f"http://127.0.0.1:{proxy.port}"})
                commit_pattern = rb"PUT \S*\.metadata\.json"
            case "rest_server":
                setup, commit_pattern = setups.create_rest_setup(get_fixture("store"), proxy.port), rb"POST \S*/tables/"
            case _:
                setup = setups.use_postgres_catalog(get_fixture("hadoop_local"), proxy.port)
                commit_pattern = b"UPDATE iceberg_tables"
        yield ProxiedWarehouse(setup, proxy, server, commit_pattern, restart_server)
    restart_server()


parametrize_all_servers = pytest.mark.parametrize(
    "proxied", ["namenode", "metastore", "store", "rest_server", "database"], indirect=True
)


@parametrize_all_servers
def test_lost_request_or_reply_still_gives_one_commit(mount: Mounter, proxied: ProxiedWarehouse) -> None:
    mnt = proxied.setup.start_mount(mount)
    table = create_table(mnt, TABLE_DEFINITION)
    for index, delivers_request in enumerate([True, False]):
        fault = proxied.proxy.inject_fault(proxied.commit_pattern, delivers_request=delivers_request)
        mnt.write_file(f"{table}/{index}.csv", format_csv(range(index * 6, index * 6 + 6)))
        assert fault.completed.is_set()
    assert read_ids(mnt, table) == list(range(12))
    fault = proxied.proxy.inject_fault(proxied.commit_pattern, delivers_request=True)
    mnt.ctl(table, "add column note string")
    assert fault.completed.is_set()


@parametrize_all_servers
def test_server_crash_during_a_commit_leaves_all_rows_or_none(mount: Mounter, proxied: ProxiedWarehouse) -> None:
    mnt = proxied.setup.with_properties(SHORT_RETRY_PROPERTIES).start_mount(mount)
    table = create_table(mnt, TABLE_DEFINITION)
    proxied.proxy.inject_fault(proxied.commit_pattern, delivers_request=True, action=proxied.server.stop)
    with pytest.raises(OSError, match="Input/output error"):
        mnt.write_file(f"{table}/unsure.csv", format_csv(range(6)))
    assert "may have been applied" in mnt.read_log()
    with pytest.raises(OSError, match="Input/output error"):
        mnt.write_file(f"{table}/refused.csv", format_csv(range(6, 12)))

    proxied.restart_server()
    mnt.write_file(f"{table}/next.csv", format_csv(range(12, 18)))
    assert read_ids(mnt, table) in ([*range(6), *range(12, 18)], [*range(12, 18)])


@pytest.mark.parametrize("proxied", ["rest_server", "store"], indirect=True)
@pytest.mark.parametrize("is_retry_first", [True, False])
def test_delayed_commit_of_a_killed_mount_and_its_retry_insert_once(
    mount: Mounter, proxied: ProxiedWarehouse, is_retry_first: bool
) -> None:
    mnt = proxied.setup.start_mount(mount)
    table = create_table(mnt, TABLE_DEFINITION)
    scratch_directory = mnt / table / "_job"
    scratch_directory.mkdir()
    mnt.write_file(f"{table}/_job/a.csv", format_csv(range(6)))
    assert mnt.daemon is not None
    delivery_event = threading.Event()
    fault = proxied.proxy.inject_fault(
        proxied.commit_pattern, delivers_request=False, action=mnt.daemon.kill, delayed_until=delivery_event
    )
    with pytest.raises(OSError, match=r"connection abort|not connected"):
        scratch_directory.rename(mnt / table / "job")
    mnt.stop()
    mnt.start()
    assert path_exists(scratch_directory)

    if is_retry_first:
        scratch_directory.rename(mnt / table / "job")
    delivery_event.set()
    assert fault.completed.wait(60)
    if path_exists(scratch_directory):
        scratch_directory.rename(mnt / table / "job")
    assert not path_exists(scratch_directory)
    assert read_ids(mnt, table) == list(range(6))


@pytest.mark.parametrize("proxied", ["store"], indirect=True)
def test_store_crash_during_an_upload_fails_close_and_commits_nothing(
    mount: Mounter, proxied: ProxiedWarehouse
) -> None:
    mnt = proxied.setup.with_properties(SHORT_RETRY_PROPERTIES).start_mount(mount)
    table = create_table(mnt, TABLE_DEFINITION)
    proxied.proxy.inject_fault(rb"PUT \S*\.parquet", delivers_request=False, action=proxied.server.stop)
    upload = os.open(mnt / table / "cut.csv", os.O_WRONLY | os.O_CREAT)
    os.write(upload, format_csv(range(1000)).encode())
    with pytest.raises(OSError, match="Input/output error"):
        os.close(upload)

    proxied.restart_server()
    assert (mnt / table / ".meta/snapshots.csv").read_text().count("\n") == 1
    mnt.write_file(f"{table}/next.csv", format_csv(range(6)))
    assert read_ids(mnt, table) == list(range(6))


def test_insert_succeeds_during_a_namenode_failover(mount: Mounter, hadoop_hdfs: WarehouseSetup, hdfs: Hdfs) -> None:
    mnt = hadoop_hdfs.with_properties({"icefs.remote.retry-for": "5m"}).start_mount(mount)
    table = create_table(mnt, TABLE_DEFINITION)
    mnt.write_file(f"{table}/before.csv", format_csv(range(6)))
    stopped_namenode = hdfs.active_namenode
    standby = next(node for node in hdfs.namenodes if node is not stopped_namenode)
    failover_thread = threading.Thread(target=hdfs.activate_namenode, args=[standby])
    try:
        with (mnt / table / "during.csv").open("w") as upload:
            upload.write(format_csv(range(6, 12)))
            upload.flush()
            stopped_namenode.stop()
            failover_thread.start()
    finally:
        failover_thread.join()
        stopped_namenode.start()
    assert read_ids(mnt, table) == list(range(12))
    assert read_ids(hadoop_hdfs.start_mount(mount), table) == list(range(12))


@pytest.mark.parametrize("proxied", ["metastore"], indirect=True)
def test_locks_left_by_lost_replies_and_killed_mounts_do_not_block_commits(
    mount: Mounter, proxied: ProxiedWarehouse
) -> None:
    crashing_mount, other_mount = proxied.setup.start_mount(mount), proxied.setup.start_mount(mount)
    table = create_table(other_mount, TABLE_DEFINITION)
    for index, (request_pattern, delivers_request) in enumerate([(b"\x04lock", True), (b"\x06unlock", False)]):
        fault = proxied.proxy.inject_fault(request_pattern, delivers_request=delivers_request)
        crashing_mount.write_file(f"{table}/{index}.csv", format_csv(range(index, index + 1)))
        assert fault.completed.is_set()

    def kill_daemon() -> None:
        assert crashing_mount.daemon is not None
        crashing_mount.daemon.kill()
        crashing_mount.daemon.wait()

    proxied.proxy.inject_fault(b"alter_table", delivers_request=False, action=kill_daemon)
    with pytest.raises(OSError, match=r"connection abort|not connected"):
        crashing_mount.write_file(f"{table}/never.csv", format_csv(range(100, 101)))
    other_mount.write_file(f"{table}/after.csv", format_csv(range(2, 3)))
    assert read_ids(other_mount, table) == [0, 1, 2]


def assert_blocks_until_sigint(*command: str | Path) -> None:
    """Expects command to block on the mount, and SIGINT to terminate it."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    finally:
        process.kill()


@parametrize_all_servers
def test_reader_of_a_hung_server_can_be_interrupted(mount: Mounter, proxied: ProxiedWarehouse) -> None:
    mnt = proxied.setup.with_properties({"icefs.remote.timeout": "1h"}).start_mount(mount)
    table = create_table(mnt, TABLE_DEFINITION)
    mnt.write_file(f"{table}/rows.csv", format_csv(range(6)))
    uncached_file = list_data_files(mnt / table)[0]
    with proxied.proxy.stall_traffic():
        assert_blocks_until_sigint("ls", mnt / table)
        if proxied.setup.catalog == "hadoop":
            assert_blocks_until_sigint("cat", uncached_file)
    assert read_ids(mnt, table) == list(range(6))
