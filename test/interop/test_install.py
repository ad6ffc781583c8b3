"""icefs, installed outside the checkout by each documented method, runs the walk-through."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness.walkthrough import COLUMNS, STEPS

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]


def run_shell(script: str, directory: Path, env: dict[str, str] | None = None) -> str:
    result = subprocess.run(["/bin/bash", "-euc", script], cwd=directory, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def built_clone(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A clone of HEAD, with its packages built."""
    directory = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "--quiet", REPOSITORY_ROOT.as_uri(), directory], check=True)
    run_shell("cmd/icefs/packaging/build", directory)
    return directory


def install_icefs(method: str, built_clone: Path, root: Path) -> None:
    """Installs icefs into root/usr/bin."""
    scripts = {
        "deb": """mkdir -p "$ROOT"/var/lib/dpkg/{info,updates}; touch "$ROOT/var/lib/dpkg/status"
            PATH=$PATH:/usr/sbin:/sbin dpkg --root="$ROOT" --log=/dev/null --force-not-root -i dist/icefs_*.deb""",
        "tarball": 'mkdir "$ROOT/usr"; tar -C "$ROOT/usr" --strip-components=1 -xzf dist/icefs-*.tar.gz',
        "go": 'GOBIN="$ROOT/usr/bin" CGO_ENABLED=0 go install ./cmd/icefs',
    }
    run_shell(scripts[method], built_clone, os.environ | {"ROOT": str(root)})


@pytest.mark.parametrize("method", ["deb", "tarball", "go"])
def test_installed_icefs_runs_the_walkthrough(method: str, built_clone: Path, tmp_path: Path) -> None:
    install_icefs(method, built_clone, tmp_path)
    lines = [
        "icefs mount warehouse mnt",
        "trap 'icefs unmount mnt' EXIT",
        "mkdir mnt/default",
        f"echo 'create table mytbl ({COLUMNS})' > mnt/default/.ctl",
        "T=mnt/default/mytbl",
    ]
    for index, step in enumerate(STEPS):
        (tmp_path / f"{index}.csv").write_text(step.format_csv())
        lines.append(f"cp {index}.csv $T/")
        if step.spec_change:
            lines.append(f"echo '{' '.join(step.spec_change)}' > $T/.ctl")
    lines.append("ls $T/loc=beijing; icefs cat $T | cut -d, -f1 | sort")
    env = {"PATH": f"{tmp_path}/usr/bin:/usr/bin:/bin", "HOME": str(tmp_path / "home")}
    assert run_shell("\n".join(lines), tmp_path, env).split() == ["ts_year=2020", "ts_year=2021", *"1223445566", "id"]


@pytest.mark.parametrize("method", ["deb", "tarball"])
def test_packages_contain_a_static_binary_and_service_files(method: str, built_clone: Path, tmp_path: Path) -> None:
    install_icefs(method, built_clone, tmp_path)
    usr = tmp_path / "usr"
    assert "not a dynamic executable" in run_shell("LC_ALL=C ldd bin/icefs 2>&1 || true", usr)
    assert (usr / "sbin/mount.icefs").resolve() == usr / "bin/icefs"
    assert ".TH ICEFS 1" in run_shell("zcat share/man/man1/icefs.1.gz", usr)
    assert "Type=notify" in (usr / "lib/systemd/system/icefs@.service").read_text()
    assert "unmount" in (usr / "share/doc/icefs/docs/cli.md").read_text()
    # The scripts get their words from the installed binary.
    for name in ["bash-completion/completions/icefs", "zsh/vendor-completions/_icefs"]:
        assert "--generate-shell-completion" in (usr / "share" / name).read_text()
    assert b"unmount" in subprocess.check_output([usr / "bin/icefs", "--generate-shell-completion"])


@pytest.mark.parametrize("method", ["deb", "tarball"])
def test_packages_include_the_licence_of_each_linked_module(method: str, built_clone: Path, tmp_path: Path) -> None:
    install_icefs(method, built_clone, tmp_path)
    notices = (tmp_path / "usr/share/doc/icefs/THIRD-PARTY-NOTICES").read_text()
    build_info = [line.split() for line in run_shell("go version -m usr/bin/icefs", tmp_path).splitlines()]
    linked_modules = {f"{fields[1]} {fields[2]}" for fields in build_info if fields[0] == "dep"}
    assert linked_modules == set(re.findall(r"^==== (.+): .*LICENSE", notices, re.MULTILINE))
    assert re.search(r"^==== github.com/apache/iceberg-go \S+: NOTICE\s+Apache Iceberg", notices, re.MULTILINE)
