"""Servers start when a test first needs them and run until the end of this package's tests."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from servers import hive, s3
from servers.hdfs import Hdfs
from servers.kerberos import Realm
from servers.postgres import Postgres
from servers.process import Server
from warehouses import setups
from warehouses.setups import WarehouseSetup


def _run_service[Service: Server | Hdfs](service: Service) -> Iterator[Service]:
    with ExitStack() as stack:
        stack.callback(service.stop)
        service.start()
        yield service


@pytest.fixture(scope="package")
def hdfs(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Hdfs]:
    yield from _run_service(Hdfs(tmp_path_factory.mktemp("hdfs"), "mycluster"))


@pytest.fixture(scope="package")
def metastore(tmp_path_factory: pytest.TempPathFactory, hdfs: Hdfs) -> Iterator[Server]:
    yield from _run_service(hive.create_metastore2(tmp_path_factory.mktemp("hive2"), hdfs.client_settings))


@pytest.fixture(scope="package")
def store(tmp_path_factory: pytest.TempPathFactory) -> Iterator[s3.S3Server]:
    yield from _run_service(s3.S3Server(tmp_path_factory.mktemp("s3")))


@pytest.fixture(scope="package")
def rest_server(tmp_path_factory: pytest.TempPathFactory, store: s3.S3Server) -> Iterator[Server]:
    yield from _run_service(s3.create_rest_catalog(tmp_path_factory.mktemp("rest"), store))


@pytest.fixture(scope="package")
def database() -> Iterator[Postgres]:
    server = Postgres()
    yield from _run_service(server)
    shutil.rmtree(server.work_directory)


@pytest.fixture(scope="package")
def realm(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Realm]:
    yield from _run_service(Realm(tmp_path_factory.mktemp("kdc")))


@pytest.fixture(scope="package")
def secure_hdfs(tmp_path_factory: pytest.TempPathFactory, realm: Realm) -> Iterator[Hdfs]:
    yield from _run_service(Hdfs(tmp_path_factory.mktemp("secure-hdfs"), "secure", realm))


@pytest.fixture(scope="package")
def secure_metastore(tmp_path_factory: pytest.TempPathFactory, realm: Realm, database: Postgres) -> Iterator[Server]:
    yield from _run_service(hive.create_metastore4(tmp_path_factory.mktemp("hive4"), realm, database))


@pytest.fixture
def setup(request: pytest.FixtureRequest) -> WarehouseSetup:
    """The fixture below whose name is the test's parameter."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def hadoop_local(warehouse: Path) -> WarehouseSetup:
    return setups.create_local_setup(warehouse)


@pytest.fixture
def hadoop_hdfs(hdfs: Hdfs) -> WarehouseSetup:
    return setups.create_hdfs_setup(hdfs)


@pytest.fixture
def hadoop_s3(store: s3.S3Server) -> WarehouseSetup:
    return setups.create_s3_setup(store)


@pytest.fixture
def hive_hdfs(hadoop_hdfs: WarehouseSetup, metastore: Server) -> WarehouseSetup:
    return setups.use_hive_catalog(hadoop_hdfs, metastore.port)


@pytest.fixture
def rest_s3(store: s3.S3Server, rest_server: Server) -> WarehouseSetup:
    return setups.create_rest_setup(store, rest_server.port)


@pytest.fixture
def postgres_local(hadoop_local: WarehouseSetup, database: Postgres) -> WarehouseSetup:
    return setups.use_postgres_catalog(hadoop_local, database.port)


@pytest.fixture
def sqlite_local(hadoop_local: WarehouseSetup, tmp_path: Path) -> WarehouseSetup:
    return setups.use_sqlite_catalog(hadoop_local, tmp_path / "catalog.db")


@pytest.fixture
def hadoop_kerberos(secure_hdfs: Hdfs, realm: Realm) -> WarehouseSetup:
    env = realm.env | {"HADOOP_CONF_DIR": str(secure_hdfs.conf_dir)}
    return WarehouseSetup(
        f"{secure_hdfs.url}/warehouse", properties={"kerberos.keytab": str(realm.user_keytab)}, env=env
    )


@pytest.fixture
def hive4_kerberos(warehouse: Path, secure_metastore: Server, realm: Realm) -> WarehouseSetup:
    properties = {"kerberos.keytab": str(realm.user_keytab), "hive.metastore.kerberos.principal": "service/_HOST"}
    return setups.use_hive_catalog(
        WarehouseSetup(str(warehouse), properties=properties, env=realm.env), secure_metastore.port
    )
