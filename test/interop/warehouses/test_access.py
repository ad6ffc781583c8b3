"""Valid credentials work, invalid ones fail the mount with the cause, and no secret is printed."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

from harness.mounts import Mounter
from harness.readers import path_exists, read_sorted_rows
from servers import postgres, s3
from servers.kerberos import Realm
from servers.process import Server
from warehouses.setups import WarehouseSetup, create_table

SECRET_PREFIX = "s3cr3t"
"""Every password and key in these tests starts with this prefix."""


def capture_mount_error(setup: WarehouseSetup, work_directory: Path) -> str:
    """Returns the stderr of an `icefs mount` that must fail. A mount that retried would exceed the timeout."""
    setup = setup.with_properties({"icefs.remote.retry-for": "1h"})
    directories = [
        "--cache-dir",
        work_directory / "cache",
        "--state-dir",
        work_directory / "state",
        setup.warehouse,
        work_directory / "mnt",
    ]
    command = [os.environ["ICEFS_BIN"], "mount", "--foreground", *setup.build_mount_flags(), *directories]
    with subprocess.Popen(command, env=os.environ | setup.env, stderr=subprocess.PIPE, text=True) as process:
        try:
            message = process.communicate(timeout=60)[1]
        finally:
            process.terminate()
    assert process.returncode == 1 and SECRET_PREFIX not in message, message
    return message


def remove_property(setup: WarehouseSetup, name: str) -> WarehouseSetup:
    return replace(setup, properties={key: value for key, value in setup.properties.items() if key != name})


def assert_round_trip(mount: Mounter, setup: WarehouseSetup) -> None:
    mnt = setup.start_mount(mount)
    table = create_table(mnt, "(id int)")
    mnt.write_file(f"{table}/rows.csv", "id\n1\n")
    assert read_sorted_rows(mnt / table, "id") == [(1,)]
    outputs = [mnt.read_log()] + [
        file.read_text() for meta in (".meta", f"{table}/.meta") for file in (mnt / meta).iterdir()
    ]
    assert SECRET_PREFIX not in "".join(outputs)


@pytest.mark.parametrize("setup", ["hadoop_s3", "rest_s3", "postgres_local"], indirect=True)
def test_no_secret_appears_in_logs_or_meta(mount: Mounter, setup: WarehouseSetup) -> None:
    assert_round_trip(mount, setup)


def test_s3_credentials_come_from_the_standard_chain(mount: Mounter, store: s3.S3Server, tmp_path: Path) -> None:
    credentials_file = tmp_path / "credentials"
    credentials_file.write_text(f"[lake]\naws_access_key_id={s3.ACCESS_KEY}\naws_secret_access_key={s3.SECRET_KEY}\n")
    for env in (
        {"AWS_ACCESS_KEY_ID": s3.ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": s3.SECRET_KEY},
        {"AWS_SHARED_CREDENTIALS_FILE": str(credentials_file), "AWS_PROFILE": "lake"},
    ):
        assert_round_trip(
            mount, WarehouseSetup(f"s3a://{s3.BUCKET}/chain", env=env | {"AWS_ENDPOINT_URL_S3": store.endpoint})
        )


def test_wrong_key_or_bucket(hadoop_s3: WarehouseSetup, tmp_path: Path) -> None:
    wrong_key = hadoop_s3.with_properties({"s3.secret-access-key": f"{SECRET_PREFIX}-but-wrong"})
    assert "SignatureDoesNotMatch" in capture_mount_error(wrong_key, tmp_path)
    assert "bucket does not exist" in capture_mount_error(
        replace(hadoop_s3, warehouse="s3://absent/warehouse"), tmp_path
    )


def test_wrong_database_password(postgres_local: WarehouseSetup, tmp_path: Path) -> None:
    wrong_password = replace(
        postgres_local, catalog=postgres_local.catalog.replace(postgres.PASSWORD, f"{SECRET_PREFIX}-but-wrong")
    )
    assert "password authentication failed" in capture_mount_error(wrong_password, tmp_path)


def test_hdfs_acts_as_the_named_user(hadoop_hdfs: WarehouseSetup, tmp_path: Path) -> None:
    other_user = replace(hadoop_hdfs, warehouse="hdfs:///new", env=hadoop_hdfs.env | {"HADOOP_USER_NAME": "other_user"})
    assert "denies access" in capture_mount_error(other_user, tmp_path)


@pytest.mark.parametrize("setup", ["hadoop_kerberos", "hive4_kerberos"], indirect=True)
def test_kerberos_login_by_keytab_or_ticket(
    mount: Mounter, setup: WarehouseSetup, realm: Realm, tmp_path: Path
) -> None:
    assert_round_trip(mount, setup)
    assert "nobody" in capture_mount_error(setup.with_properties({"kerberos.principal": "nobody"}), tmp_path)

    ticket_setup = replace(
        remove_property(setup, "kerberos.keytab"), env=setup.env | {"KRB5CCNAME": f"FILE:{tmp_path}/ticket"}
    )
    assert "run kinit" in capture_mount_error(ticket_setup, tmp_path)
    realm.run_kinit(tmp_path / "ticket")
    assert_round_trip(mount, ticket_setup)


def test_mount_error_names_kerberos_if_the_server_requires_it(
    hadoop_kerberos: WarehouseSetup, hive4_kerberos: WarehouseSetup, tmp_path: Path
) -> None:
    simple_auth_setup = hadoop_kerberos.with_properties({"hadoop.security.authentication": "simple"})
    assert "kerberos" in capture_mount_error(simple_auth_setup, tmp_path).lower()
    assert "kerberos" in capture_mount_error(
        remove_property(hive4_kerberos, "hive.metastore.kerberos.principal"), tmp_path
    )


def test_non_iceberg_hive_tables_are_hidden_and_not_modified(
    spark: SparkSession, mount: Mounter, hive_hdfs: WarehouseSetup, metastore: Server
) -> None:
    mnt = hive_hdfs.start_mount(mount)
    namespace = create_table(mnt, "(id int)").split("/")[0]
    hive = spark._jvm.org.apache.hadoop.hive
    conf = hive.conf.HiveConf()
    conf.set("hive.metastore.uris", f"thrift://localhost:{metastore.port}")
    client = hive.metastore.HiveMetaStoreClient(conf)
    plain_table = client.getTable(namespace, "t")
    plain_table.setTableName("plain")
    plain_table.setParameters({"EXTERNAL": "TRUE"})
    client.createTable(plain_table)

    assert sorted(os.listdir(mnt / namespace)) == [".ctl", "t"]
    assert not path_exists(mnt / namespace / "plain")
    for statement, error in ("create table plain (id int)", FileExistsError), ("drop table plain", FileNotFoundError):
        with pytest.raises(error):
            mnt.write_file(f"{namespace}/.ctl", statement + "\n")
    assert client.tableExists(namespace, "plain")
    client.close()
