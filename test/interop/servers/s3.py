"""SeaweedFS as an S3 store, and Iceberg's REST fixture in front of it."""

import json
from pathlib import Path

from pyarrow.fs import S3FileSystem

from servers.process import Server, build_java_command, find_free_port, get_installed_path

BUCKET = "lake"
ACCESS_KEY = "AKIAICEFSTEST"
SECRET_KEY = "s3cr3t-of-the-store"


class S3Server(Server):
    def __init__(self, work_directory: Path) -> None:
        port = find_free_port()
        keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (work_directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [get_installed_path("conda/bin/weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=512", "-volume.max=64"]
        command += ["-master.electionTimeout=500ms", "-master.heartbeatInterval=100ms"]
        command += ["-s3", "-s3.config=s3.json", f"-s3.port={port}", "-s3.port.iceberg=0"]
        command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock", f"-s3.port.grpc={find_free_port()}"]
        for component in ("master", "volume", "filer"):
            command += [f"-{component}.port={find_free_port()}", f"-{component}.port.grpc={find_free_port()}"]
        super().__init__(work_directory, port, command)
        self.endpoint = f"http://127.0.0.1:{port}"
        self.endpoint_properties = {
            "s3.endpoint": self.endpoint,
            "s3.path-style-access": "true",
            "client.region": "us-east-1",
        }
        self.credentials = {"s3.access-key-id": ACCESS_KEY, "s3.secret-access-key": SECRET_KEY}

    def create_filesystem(self) -> S3FileSystem:
        return S3FileSystem(
            access_key=ACCESS_KEY,
            secret_key=SECRET_KEY,
            region="us-east-1",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )

    def is_ready(self) -> bool:
        try:
            filesystem = self.create_filesystem()
            filesystem.create_dir(BUCKET)
            with filesystem.open_output_stream(f"{BUCKET}/ready") as probe:
                probe.write(bytes(1 << 16))
        except OSError:
            return False
        return True


def create_rest_catalog(work_directory: Path, store: S3Server) -> Server:
    """Returns a REST catalog that vends the store's credentials with each table."""
    port = find_free_port()
    properties = store.endpoint_properties | store.credentials
    properties |= {
        "catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog",
        "uri": "jdbc:sqlite:catalog.db",
        "clients": "1",
        "jdbc.schema-version": "V1",
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "warehouse": f"s3://{BUCKET}/rest",
        "include-credentials": "true",
    }
    class_path = [get_installed_path("classes"), *(get_installed_path(name) / "*" for name in ("rest", "jdbc"))]
    arguments = [f"{key}={value}" for key, value in properties.items()]
    return Server(
        work_directory,
        port,
        build_java_command(class_path, "org.apache.iceberg.rest.LoopbackCatalog", str(port), *arguments),
    )
