"""The oldest and the newest Hive Metastore that icefs supports."""

from pathlib import Path

from servers import postgres
from servers.kerberos import Realm
from servers.process import (
    SPARK_JARS,
    Server,
    build_java_command,
    find_free_port,
    get_installed_path,
    write_hadoop_conf,
    write_hadoop_xml,
)


def _build_common_settings(work_directory: Path) -> dict[str, str]:
    return {
        "hive.metastore.warehouse.dir": (work_directory / "managed").as_uri(),
        "hive.metastore.schema.verification": "false",
        "hive.async.log.enabled": "false",
        "datanucleus.connectionPoolingType": "HikariCP",
    }


def create_metastore2(work_directory: Path, hadoop_settings: dict[str, str]) -> Server:
    """Returns Hive Metastore 2.3, run from pyspark's jars, on Derby."""
    port = find_free_port()
    write_hadoop_conf(work_directory / "conf", hadoop_settings)
    database_settings = {
        "javax.jdo.option.ConnectionURL": f"jdbc:derby:{work_directory}/db;create=true",
        "datanucleus.schema.autoCreateAll": "true",
    }
    write_hadoop_xml(work_directory / "conf/hive-site.xml", _build_common_settings(work_directory) | database_settings)
    class_path = [work_directory / "conf", get_installed_path("classes"), SPARK_JARS / "*"]
    return Server(work_directory, port, build_java_command(class_path, "Metastore2", "-p", str(port)))


def create_metastore4(work_directory: Path, realm: Realm, database: postgres.Postgres) -> Server:
    """Returns Hive Metastore 4 with Kerberos, on PostgreSQL. On Derby it hangs under lock contention."""
    port = find_free_port()
    write_hadoop_conf(work_directory / "conf", {"hadoop.security.authentication": "kerberos"})
    settings = _build_common_settings(work_directory) | realm.build_hadoop_settings("hive.metastore")
    settings |= {
        "javax.jdo.option.ConnectionURL": database.create_database("hive4", get_installed_path("hive4/postgres.sql")),
        "javax.jdo.option.ConnectionDriverName": "org.postgresql.Driver",
        "javax.jdo.option.ConnectionUserName": postgres.USER,
        "javax.jdo.option.ConnectionPassword": postgres.PASSWORD,
        "metastore.thrift.bind.host": "127.0.0.1",
        "metastore.sasl.enabled": "true",
        "metastore.kerberos.keytab.file": str(realm.service_keytab),
        # The defaults of these two settings are classes of Hive's query engine, which is not installed.
        "metastore.expression.proxy": "org.apache.hadoop.hive.metastore.DefaultPartitionExpressionProxy",
        "metastore.task.threads.always": "org.apache.hadoop.hive.metastore.events.EventCleanerTask",
        "metastore.housekeeping.threads.on": "false",
    }
    write_hadoop_xml(work_directory / "conf/metastore-site.xml", settings)
    hadoop_jars = [jar for name in ("hadoop-client", "commons-cli", "gson") for jar in SPARK_JARS.glob(f"{name}-*.jar")]
    class_path = [
        work_directory / "conf",
        get_installed_path("hive4") / "*",
        get_installed_path("jdbc") / "*",
        *hadoop_jars,
        get_installed_path("hdfs") / "*",
    ]
    main_class = "org.apache.hadoop.hive.metastore.HiveMetaStore"
    return Server(
        work_directory, port, build_java_command(class_path, *realm.java_options, main_class, "-p", str(port))
    )
