"""Sequential reads from real servers on loopback."""

import csv
import getpass
from functools import partial

from bench import Bench, assert_equal, copy_to_disk, measure_time, read_data_files, run_go_tool
from data import format_parquet_scan
from report import Timing
from rows.reads import load_orders
from servers import s3
from servers.hdfs import Hdfs


def _measure_remote_read(
    bench: Bench, warehouse: str, flags: list[str], env: dict[str, str], tool_arguments: list[str]
) -> None:
    writer = load_orders(bench, bench.start_mount(warehouse, *flags, env=env), is_partitioned=False)
    with (writer / "db/t/.meta/files.csv").open() as listing:
        locations = [field for row in csv.reader(listing) for field in row if field.startswith(warehouse)]
    size = sum(file.stat().st_size for file in (writer / "db/t").glob("*.parquet"))
    writer.stop()

    def time_library_read() -> Timing:
        timing, byte_count = run_go_tool(*tool_arguments, *locations, env=env)
        assert_equal("the library", int(byte_count), size)
        return timing

    def time_icefs_read() -> Timing:
        mount = bench.start_mount(warehouse, *flags, env=env)
        list((mount / "db/t").iterdir())  # untimed, since the library also gets the file locations
        timing = measure_time(lambda: read_data_files(mount / "db/t"), mount)
        mount.stop()
        return timing

    print(f"  {size / 1e6:.0f} MB")
    time_library_read()  # warms the server
    peer_timing = bench.measure_best("the client library alone", time_library_read)
    icefs_timing = bench.measure_best("icefs, empty cache", time_icefs_read)
    bench.report.compare_speedup("against the client library", icefs_timing, peer_timing, 1)

    table = bench.start_mount(warehouse, *flags, env=env) / "db/t"
    local_copy = copy_to_disk(bench, table)
    assert_equal("icefs", bench.orders.compute_digest(format_parquet_scan(local_copy)), bench.orders.digest)
    cached, local = bench.measure_interleaved(
        {"icefs, cached": partial(read_data_files, table), "local disk": partial(read_data_files, local_copy)}
    )
    bench.report.compare_time("from the cache, against local disk", cached, local, 1.25)


def measure_hdfs_read(bench: Bench) -> None:
    """reading a table on HDFS from start to end"""
    cluster = Hdfs(bench.create_directory(), "bench")
    bench.add_cleanup(cluster.stop)
    cluster.start()
    env = {"HADOOP_CONF_DIR": str(cluster.conf_dir), "HADOOP_USER_NAME": getpass.getuser()}
    _measure_remote_read(bench, f"{cluster.url}/warehouse", [], env, ["read-hdfs"])


def measure_s3_read(bench: Bench) -> None:
    """reading a table on S3 from start to end"""
    store = s3.S3Server(bench.create_directory())
    bench.add_cleanup(store.stop)
    store.start()
    flags = [f"--property={key}={value}" for key, value in (store.endpoint_properties | store.credentials).items()]
    tool_arguments = ["read-s3", store.endpoint, s3.ACCESS_KEY, s3.SECRET_KEY]
    _measure_remote_read(bench, f"s3://{s3.BUCKET}/warehouse", flags, {}, tool_arguments)
