"""An MIT Kerberos realm with one user and one service."""

from pathlib import Path

from servers.process import Server, find_free_port, get_installed_path, run_command

REALM_NAME = "ICEFS.TEST"
USER_PRINCIPAL = f"analyst@{REALM_NAME}"


class Realm(Server):
    def __init__(self, work_directory: Path) -> None:
        port = find_free_port()
        self.user_keytab = work_directory / "user.keytab"
        self.service_keytab = work_directory / "service.keytab"
        config_path = work_directory / "krb5.conf"
        self.env = {
            "KRB5_CONFIG": str(config_path),
            "KRB5_KDC_PROFILE": str(config_path),
            "KRB5CCNAME": str(work_directory / "no-ticket"),
        }
        self.java_options = [f"-Djava.security.krb5.conf={config_path}"]
        super().__init__(work_directory, port, [get_installed_path("conda/sbin/krb5kdc"), "-n"], self.env)
        config_path.write_text(f"""
[libdefaults]
  default_realm = {REALM_NAME}
  dns_lookup_kdc = false
  dns_lookup_realm = false
  udp_preference_limit = 1
[kdcdefaults]
  kdc_listen = 127.0.0.1:{port}
  kdc_tcp_listen = 127.0.0.1:{port}
[realms]
  {REALM_NAME} = {{
    kdc = 127.0.0.1:{port}
    database_name = {work_directory}/principals
    key_stash_file = {work_directory}/stash
  }}
""")
        run_command(
            [get_installed_path("conda/sbin/kdb5_util"), "create", "-s", "-P", "master"], work_directory, self.env
        )
        for principal, keytab in {USER_PRINCIPAL: self.user_keytab, "service/localhost": self.service_keytab}.items():
            for query in (f"addprinc -randkey +requires_preauth {principal}", f"ktadd -k {keytab} {principal}"):
                run_command(
                    [get_installed_path("conda/sbin/kadmin.local"), "-p", "admin", "-q", query],
                    work_directory,
                    self.env,
                )

    def build_hadoop_settings(self, role: str) -> dict[str, str]:
        return {
            "hadoop.security.authentication": "kerberos",
            f"{role}.kerberos.principal": f"service/localhost@{REALM_NAME}",
        }

    def run_kinit(self, ticket_cache: Path) -> None:
        run_command(
            [get_installed_path("conda/bin/kinit"), "-c", ticket_cache, "-kt", self.user_keytab, USER_PRINCIPAL],
            self.work_directory,
            self.env,
        )
