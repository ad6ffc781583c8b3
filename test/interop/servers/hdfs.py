"""HDFS, with a process for each NameNode and the DataNode, so that any can be killed."""

import json
import shutil
from pathlib import Path
from urllib.request import urlopen

from servers.kerberos import Realm
from servers.process import (
    SPARK_JARS,
    Server,
    build_java_command,
    find_free_port,
    get_installed_path,
    run_command,
    write_hadoop_conf,
)

_HDFS_PACKAGE = "org.apache.hadoop.hdfs"


class Hdfs:
    """The name service `name`: two NameNodes in HA or, in a Kerberos realm, one."""

    def __init__(self, work_directory: Path, name: str, realm: Realm | None = None) -> None:
        self.work_directory = work_directory
        self.url = f"hdfs://{name}"
        self.conf_dir = work_directory / "conf"
        self._realm = realm
        self._namenode_ids = ["nn1"] if realm else ["nn1", "nn2"]
        rpc_ports = {node_id: find_free_port() for node_id in self._namenode_ids}
        self._web_ports = {node_id: find_free_port() for node_id in self._namenode_ids}
        data_port = find_free_port()

        self.client_settings = {"dfs.nameservices": name, "dfs.replication": "1"}
        server_settings = {
            "fs.defaultFS": self.url,
            "hadoop.tmp.dir": "${user.dir}/data",
            "dfs.blocksize": str(16 << 20),
            "dfs.datanode.address": f"127.0.0.1:{data_port}",
            "dfs.datanode.hostname": "localhost",
            "dfs.datanode.http.address": "127.0.0.1:0",
            "dfs.datanode.ipc.address": "127.0.0.1:0",
            "dfs.heartbeat.interval": "1",
            "dfs.namenode.safemode.extension": "0",
            "dfs.namenode.avoid.read.stale.datanode": "false",
            "dfs.namenode.redundancy.considerLoad": "false",
            "dfs.ha.tail-edits.period": "1",
        }
        for node_id in self._namenode_ids:
            suffix = name if realm else f"{name}.{node_id}"
            self.client_settings[f"dfs.namenode.rpc-address.{suffix}"] = f"localhost:{rpc_ports[node_id]}"
            server_settings[f"dfs.namenode.http-address.{suffix}"] = f"127.0.0.1:{self._web_ports[node_id]}"
        if realm:
            self.client_settings |= realm.build_hadoop_settings("dfs.namenode") | {
                "dfs.data.transfer.protection": "privacy"
            }
            server_settings |= realm.build_hadoop_settings("dfs.datanode") | {
                "fs.defaultFS": f"hdfs://localhost:{rpc_ports['nn1']}",
                "dfs.namenode.keytab.file": str(realm.service_keytab),
                "dfs.datanode.keytab.file": str(realm.service_keytab),
                "dfs.block.access.token.enable": "true",
                "dfs.permissions.enabled": "false",
                "ignore.secure.ports.for.testing": "true",
            }
        else:
            self.client_settings |= {
                f"dfs.ha.namenodes.{name}": ",".join(self._namenode_ids),
                f"dfs.client.failover.proxy.provider.{name}": (
                    f"{_HDFS_PACKAGE}.server.namenode.ha.ConfiguredFailoverProxyProvider"
                ),
            }
            server_settings["dfs.namenode.shared.edits.dir"] = (work_directory / "edits").as_uri()
        write_hadoop_conf(self.conf_dir, self.client_settings | {"fs.defaultFS": self.url})
        write_hadoop_conf(work_directory / "server", self.client_settings | server_settings)

        self.namenodes = [
            Server(work_directory / node_id, rpc_ports[node_id], self._build_namenode_command(node_id))
            for node_id in self._namenode_ids
        ]
        self.datanode = Server(
            work_directory / "dn", data_port, self._build_java_command(f"{_HDFS_PACKAGE}.server.datanode.DataNode")
        )
        self.active_namenode = self.namenodes[0]

    def _build_java_command(self, *arguments: str) -> list[str]:
        options = self._realm.java_options if self._realm else []
        return build_java_command(
            [self.work_directory / "server", get_installed_path("hdfs") / "*", SPARK_JARS / "*"], *options, *arguments
        )

    def _build_namenode_command(self, node_id: str, *arguments: str) -> list[str]:
        id_options = [] if self._realm else ["-D", f"dfs.ha.namenode.id={node_id}"]
        return self._build_java_command(f"{_HDFS_PACKAGE}.server.namenode.NameNode", *id_options, *arguments)

    def start(self) -> None:
        first, *others = self.namenodes
        first.work_directory.mkdir()
        run_command(self._build_namenode_command("nn1", "-format", "-nonInteractive"), first.work_directory)
        for other in others:
            shutil.copytree(first.work_directory, other.work_directory)
        for server in [*self.namenodes, self.datanode]:
            server.launch()
        for server in [*self.namenodes, self.datanode]:
            server.start()
        if others:
            self.activate_namenode(first)
        self._wait_for_datanode()

    def activate_namenode(self, namenode: Server) -> None:
        """Transitions a standby NameNode to active. The other must be stopped or in standby."""
        admin_command = self._build_java_command(
            f"{_HDFS_PACKAGE}.tools.DFSHAAdmin", "-D", "ipc.client.connect.max.retries=0"
        )
        namenode.wait_until(lambda: self._fetch_jmx_bean(namenode).get("State") == "standby")
        run_command(
            [*admin_command, "-transitionToActive", "--forceactive", namenode.work_directory.name], self.work_directory
        )
        self.active_namenode = namenode
        self._wait_for_datanode()

    def restart_namenode(self, namenode: Server) -> None:
        """Starts namenode if it is stopped, and transitions it to active."""
        namenode.start()
        namenode.wait_until(lambda: self._fetch_jmx_bean(namenode).get("State") in ("active", "standby"))
        if self._fetch_jmx_bean(namenode)["State"] == "standby":
            self.activate_namenode(namenode)

    def _fetch_jmx_bean(self, namenode: Server, bean: str = "NameNodeStatus") -> dict[str, object]:
        port = self._web_ports[namenode.work_directory.name]
        try:
            with urlopen(f"http://127.0.0.1:{port}/jmx?qry=Hadoop:service=NameNode,name={bean}") as reply:
                return next(iter(json.load(reply)["beans"]), {})
        except OSError:
            return {}

    def _wait_for_datanode(self) -> None:
        def is_datanode_ready() -> bool:
            state = self._fetch_jmx_bean(self.active_namenode, "FSNamesystemState")
            return state.get("FSState") == "Operational" and bool(state.get("CapacityRemaining"))

        self.active_namenode.wait_until(is_datanode_ready)

    def stop(self) -> None:
        for server in [*self.namenodes, self.datanode]:
            server.stop()
