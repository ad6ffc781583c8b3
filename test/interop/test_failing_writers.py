"""Real programs fail while they write into a table, or afterwards. docs/failed-writers.md has the rules."""

import csv
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import pytest

from harness import sources
from harness.mounts import Mount, Mounter
from harness.readers import list_data_files, read_file
from harness.sources import SFTP_SERVER, TRUNCATION_OFFSET, Delivery, Source, SourceFactory

TIMEOUT_SECONDS = 60
REVERT_WINDOW_SECONDS = 1
HEADER = "id,note\n"
OLD_ROWS = ["-1,old", "-2,old"]
# The file is larger than the mount's 1 MiB block size, which cp and cat read at once.
RECORD_SIZE = 256
ROW_COUNT = 4400
# Python and pandas write this many rows at once, so exactly one batch precedes TRUNCATION_OFFSET.
BATCH_ROW_COUNT = 1000


class Failure(StrEnum):
    SIGINT = "SIGINT"
    SIGKILL = "SIGKILL"
    SOURCE_ERROR = "source error"


class TruncationPoint(StrEnum):
    INSIDE_VALUE = "inside a value"
    LINE_END = "at a line end"
    UNCONTROLLED = "anywhere"


EXACT_TRUNCATION_POINTS = (TruncationPoint.INSIDE_VALUE, TruncationPoint.LINE_END)


class Destination(StrEnum):
    EMPTY_TABLE = "empty table"
    TABLE_WITH_ROWS = "table with rows"
    OVERWRITE_ALL = "overwrite-all"


type ProcessResult = subprocess.CompletedProcess[str]


@dataclass(frozen=True)
class ExpectedExit:
    """How a process is expected to end. A negative status is a signal."""

    status: int
    stderr_pattern: str = ""
    # Which of its processes or calls first notices a lost connection decides the status of rsync and scp.
    other_statuses: tuple[int, ...] = ()


def assert_exit(result: ProcessResult, expected: ExpectedExit) -> None:
    assert result.returncode in (expected.status, *expected.other_statuses), result.stderr
    assert re.search(expected.stderr_pattern, result.stderr), result.stderr


def generate_rows(truncation_point: TruncationPoint) -> list[str]:
    """Returns rows whose text, after HEADER, has truncation_point at every multiple of RECORD_SIZE."""
    rows = [f"{index},".ljust(RECORD_SIZE - 2, "v") + "." for index in range(ROW_COUNT)]
    if truncation_point is TruncationPoint.LINE_END:
        rows[0] = rows[0][: -len(HEADER)]
    return rows


def format_csv(rows: list[str]) -> bytes:
    return (HEADER + "".join(f"{row}\n" for row in rows)).encode()


def read_rows(table: Path) -> list[str]:
    files = [read_file(path).to_pydict() for path in list_data_files(table)]
    return sorted(f"{key},{note}" for file in files for key, note in zip(file["id"], file["note"], strict=True))


def assert_rows(table: Path, expected: list[str]) -> None:
    actual = read_rows(table)
    # pytest's own comparison of long lists is slow and unreadable.
    if actual != sorted(expected):
        unexpected, missing = sorted(set(actual) - set(expected)), sorted(set(expected) - set(actual))
        pytest.fail(
            f"{len(actual)} rows, expected {len(expected)}; unexpected {[row[:300] for row in unexpected[:2]]}, "
            f"missing {missing[:2]}\n{(table / '.meta/log').read_text()}"
        )


class Workspace:
    """The module's mount, and the environment in which writers run."""

    def __init__(self, mount: Mount, directory: Path) -> None:
        self._mount = mount
        self._directory = directory
        self._table_ids = itertools.count()
        busybox = shutil.which("busybox")
        assert busybox, "busybox is not installed"
        self._applet_directory = self.create_directory()
        for applet in "cat", "cp", "dd", "mv", "rm", "sh", "wget":
            (self._applet_directory / applet).symlink_to(busybox)

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._directory))

    def create_table(self, rows: list[str]) -> Path:
        name = f"t{next(self._table_ids)}"
        self._mount.write_file("db/.ctl", f"create table {name} (id long, note string)\n")
        if rows:
            self._mount.write_file(f"db/{name}/old.csv", format_csv(rows))
        return self._mount / "db" / name

    def get_received_size(self) -> int:
        """Returns the number of bytes written to the mount so far, including scratch."""
        return json.loads((self._mount / ".meta/status.json").read_text())["bytes_received"]

    @contextmanager
    def start_command(
        self, command: list[str], source: Source, output_directory: Path
    ) -> Iterator[subprocess.Popen[bytes]]:
        """Starts command in its own process group, with $SOURCE, $DIRECTORY and $TARGET."""
        # No user's configuration or proxy applies, and messages are in English.
        environment = source.environment | {
            "PATH": os.environ["PATH"],
            "HOME": str(self._directory),
            "LC_ALL": "C.UTF-8",
            "PYTHONPATH": str(Path(__file__).parent),
            "APPLETS": str(self._applet_directory),
            "SOURCE": str(source.location),
            "DIRECTORY": str(output_directory),
            "TARGET": str(output_directory / "a.csv"),
        }
        # A background job inherits an ignored SIGINT.
        with subprocess.Popen(
            ["env", "--default-signal=INT", *source.command_prefix, *command],
            env=environment,
            cwd=self.create_directory(),
            process_group=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as process:
            try:
                yield process
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)

    def run_command(self, command: list[str], source: Source, output_directory: Path) -> ProcessResult:
        with self.start_command(command, source, output_directory) as process:
            return wait_for_exit(process)


def wait_for_exit(process: subprocess.Popen[bytes]) -> ProcessResult:
    """Also waits for the descendants, which share the standard error."""
    _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    return subprocess.CompletedProcess(process.args, process.returncode, None, stderr.decode(errors="replace"))


@pytest.fixture(scope="module")
def workspace(module_mount: Mounter, tmp_path_factory: pytest.TempPathFactory) -> Workspace:
    mount = module_mount(tmp_path_factory.mktemp("warehouse"))
    (mount / "db").mkdir()
    return Workspace(mount, tmp_path_factory.mktemp("writers"))


def build_command(line: str) -> list[str]:
    """The shell only expands variables and redirects: the program replaces it."""
    return ["bash", "-c", f"exec {line}"]


def build_shell_command(shell: str, script: str) -> list[str]:
    """The final exit keeps the shell from replacing itself with the last program."""
    if shell == "busybox sh":
        return ["busybox", "sh", "-c", f"PATH=$APPLETS; {script}; exit $?"]
    return [shell, "-c", f"{script}; exit $?"]


def build_python_command(script: str) -> list[str]:
    return [sys.executable, "-c", f"import os\nsource, target = os.environ['SOURCE'], os.environ['TARGET']\n{script}"]


@dataclass(frozen=True)
class Writer:
    """A program that copies $SOURCE to $TARGET."""

    command: list[str]
    serve_source: SourceFactory
    on_source_error: ExpectedExit
    on_sigint: ExpectedExit = ExpectedExit(-signal.SIGINT)
    failures: tuple[Failure, ...] = tuple(Failure)
    # After these failures it closes the file, which is not its standard output. Complete lines are then committed.
    closes_after: tuple[Failure, ...] = ()
    truncation_points: tuple[TruncationPoint, ...] = EXACT_TRUNCATION_POINTS
    # The signal is sent once it has written this many bytes.
    interrupt_size: int = RECORD_SIZE
    rerun_command: list[str] | None = None


ONLY_SOURCE_ERROR = (Failure.SOURCE_ERROR,)
UNLESS_KILLED = (Failure.SIGINT, Failure.SOURCE_ERROR)
READ_ERROR = ExpectedExit(1, "Input/output error")
SCP_LOST_CONNECTION = ExpectedExit(255, "Connection (closed|reset)|lost connection", other_statuses=(1,))
SHELLS = ("bash", "dash", "busybox sh")


def define_rsync_writer(option: str, closes_after: tuple[Failure, ...] = ()) -> Writer:
    command = build_command(f'rsync -a {option} -e "$TRANSPORT" "$SOURCE" "localhost:$TARGET"')
    lost_connection = ExpectedExit(12, "connection unexpectedly closed|Broken pipe", other_statuses=(10,))
    interrupted = ExpectedExit(20, "received SIGINT")
    return Writer(command, sources.serve_rsync_upload, lost_connection, interrupted, closes_after=closes_after)


def define_python_writer(script: str, closes_after: tuple[Failure, ...]) -> Writer:
    return Writer(
        build_python_command(script),
        sources.serve_text,
        ExpectedExit(1, "UnicodeDecodeError"),
        ExpectedExit(-signal.SIGINT, "KeyboardInterrupt"),
        closes_after=closes_after,
        truncation_points=(TruncationPoint.LINE_END,),
        interrupt_size=BATCH_ROW_COUNT * RECORD_SIZE,
    )


@contextmanager
def serve_duckdb_source(path: Path, content: bytes, delivery: Delivery) -> Iterator[Source]:
    """DuckDB ignores SIGINT while it reads a FIFO, so it stalls in a scan that returns no row."""
    if delivery is Delivery.STALL:
        path.write_bytes(content[:TRUNCATION_OFFSET])
        yield Source(path, {"STALL_ITERATIONS": str(10**15)})
    else:
        with sources.serve_text(path, content, delivery) as source:
            yield replace(source, environment={"STALL_ITERATIONS": "0"})


PYTHON_COPY = f"""
import itertools
with open(source) as lines, open(target, "w") as output:
    output.write(next(lines))
    for batch in itertools.batched(lines, {BATCH_ROW_COUNT}):
        output.writelines(batch)
        output.flush()
"""
PANDAS_COPY = f"""
import pandas
with open(target, "w") as output:
    for index, batch in enumerate(pandas.read_csv(source, chunksize={BATCH_ROW_COUNT})):
        batch.to_csv(output, index=False, header=index == 0)
        output.flush()
"""
# Importing harness.readers would load Spark's and polars' modules in each writer.
CONNECT_DUCKDB = """
import duckdb
connection = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
"""
DUCKDB_COPY = f"""{CONNECT_DUCKDB}
connection.execute("set threads = 1")
options = "columns = {{id: long, note: text}}, header = true, auto_detect = false"
options += ", buffer_size = 32768, max_line_size = 1024"
stall = f"select range, '' from range({{os.environ['STALL_ITERATIONS']}}) where hash(range) = 1"
connection.execute(f"copy (from read_csv('{{source}}', {{options}}) union all {{stall}}) to '{{target}}'")
"""

CURL = Writer(
    build_command('curl -sS -o "$TARGET" "$SOURCE"'),
    sources.serve_http,
    ExpectedExit(18, "transfer closed"),
    closes_after=ONLY_SOURCE_ERROR,
)
WGET = Writer(
    build_command('wget --no-config --tries=1 -O "$TARGET" "$SOURCE"'),
    sources.serve_http,
    ExpectedExit(4, "Connection closed at byte"),
    closes_after=ONLY_SOURCE_ERROR,
    interrupt_size=TRUNCATION_OFFSET,
)

WRITERS = {
    "cp": Writer(
        build_command('cp "$SOURCE" "$TARGET"'), sources.serve_stream, READ_ERROR, closes_after=ONLY_SOURCE_ERROR
    ),
    "mv": Writer(
        build_command('mv "$SOURCE" "$TARGET"'), sources.serve_regular_file, READ_ERROR, closes_after=ONLY_SOURCE_ERROR
    ),
    "install": Writer(
        build_command('install "$SOURCE" "$TARGET"'),
        sources.serve_regular_file,
        READ_ERROR,
        failures=ONLY_SOURCE_ERROR,
        closes_after=ONLY_SOURCE_ERROR,
    ),
    "dd": Writer(build_command('dd bs=64K if="$SOURCE" of="$TARGET"'), sources.serve_stream, READ_ERROR),
    "rsync": define_rsync_writer(""),
    "rsync --inplace": define_rsync_writer("--inplace", closes_after=UNLESS_KILLED),
    "rsync --partial": define_rsync_writer("--partial"),
    "scp upload": Writer(
        build_command('scp -D "$TRANSPORT" "$SOURCE" "localhost:$TARGET"'),
        sources.serve_sftp_upload,
        SCP_LOST_CONNECTION,
        ExpectedExit(1),
    ),
    "scp download": Writer(
        build_command('scp -D "$TRANSPORT" "localhost:$SOURCE" "$TARGET"'),
        sources.serve_sftp_download,
        SCP_LOST_CONNECTION,
        ExpectedExit(1),
    ),
    "scp upload of an unreadable file": Writer(
        build_command(f'scp -D {SFTP_SERVER} "$SOURCE" "localhost:$TARGET"'),
        sources.serve_regular_file,
        ExpectedExit(255, "Input/output error"),
        failures=ONLY_SOURCE_ERROR,
    ),
    "scp download of an unreadable file": Writer(
        build_command(f'scp -D {SFTP_SERVER} "localhost:$SOURCE" "$TARGET"'),
        sources.serve_regular_file,
        ExpectedExit(1, "read remote"),
        failures=ONLY_SOURCE_ERROR,
        closes_after=ONLY_SOURCE_ERROR,
    ),
    "curl": CURL,
    "curl, resumed": replace(
        CURL, failures=ONLY_SOURCE_ERROR, rerun_command=build_command('curl -sS -C - -o "$TARGET" "$SOURCE"')
    ),
    "curl to stdout": replace(CURL, command=build_command('curl -sS "$SOURCE" > "$TARGET"'), closes_after=()),
    "wget": WGET,
    "wget, resumed": replace(
        WGET, failures=ONLY_SOURCE_ERROR, rerun_command=build_command('wget --no-config -c -P "$DIRECTORY" "$SOURCE"')
    ),
    "gunzip": Writer(
        build_command('gunzip < "$SOURCE" > "$TARGET"'), sources.serve_gzip, ExpectedExit(1, "unexpected end of file")
    ),
    **{
        awk: Writer(
            build_command(f'{awk} 1 "$SOURCE" > "$TARGET"'),
            sources.serve_stream,
            replace(READ_ERROR, status=2),
            truncation_points=(TruncationPoint.LINE_END,),
        )
        for awk in ("mawk", "gawk")
    },
    "busybox cp": Writer(
        build_shell_command("busybox sh", 'cp "$SOURCE" "$TARGET"'),
        sources.serve_stream,
        READ_ERROR,
        closes_after=ONLY_SOURCE_ERROR,
    ),
    "busybox dd": Writer(
        build_shell_command("busybox sh", 'dd bs=64K if="$SOURCE" of="$TARGET"'), sources.serve_stream, READ_ERROR
    ),
    "busybox wget": Writer(
        build_shell_command("busybox sh", 'wget -q -O "$TARGET" "$SOURCE"'),
        sources.serve_http,
        ExpectedExit(1, "connection closed prematurely"),
        interrupt_size=TRUNCATION_OFFSET,
    ),
    **{
        f"cat under {shell}": Writer(
            build_shell_command(shell, 'cat "$SOURCE" > "$TARGET"'), sources.serve_stream, READ_ERROR
        )
        for shell in SHELLS
    },
    "python": define_python_writer(PYTHON_COPY, closes_after=UNLESS_KILLED),
    "pandas": define_python_writer(PANDAS_COPY, closes_after=UNLESS_KILLED),
    "duckdb": Writer(
        build_python_command(DUCKDB_COPY),
        serve_duckdb_source,
        ExpectedExit(1, "CSV Error on Line"),
        ExpectedExit(1, "Query interrupted"),
        # Its last line may or may not have its terminator.
        truncation_points=(TruncationPoint.UNCONTROLLED,),
    ),
}


@dataclass(frozen=True)
class FailureCase:
    writer_name: str
    failure: Failure
    truncation_point: TruncationPoint
    destination: Destination = Destination.EMPTY_TABLE

    def __str__(self) -> str:
        return f"{self.writer_name}-{self.failure}-{self.truncation_point}-{self.destination}"


def list_failure_cases() -> Iterator[FailureCase]:
    for name, writer in WRITERS.items():
        for failure in writer.failures:
            # A writer that a signal kills while it holds the file needs only one truncation point.
            needs_both_points = failure is Failure.SOURCE_ERROR or failure in writer.closes_after
            for truncation_point in writer.truncation_points if needs_both_points else writer.truncation_points[:1]:
                yield FailureCase(name, failure, truncation_point)
    for destination in Destination.TABLE_WITH_ROWS, Destination.OVERWRITE_ALL:
        yield FailureCase("cp", Failure.SIGKILL, TruncationPoint.LINE_END, destination)
        yield FailureCase("dd", Failure.SIGINT, TruncationPoint.LINE_END, destination)
        yield FailureCase("curl", Failure.SOURCE_ERROR, TruncationPoint.INSIDE_VALUE, destination)
        yield FailureCase("curl", Failure.SOURCE_ERROR, TruncationPoint.LINE_END, destination)
        yield FailureCase("rsync --inplace", Failure.SOURCE_ERROR, TruncationPoint.INSIDE_VALUE, destination)
        yield FailureCase("scp upload", Failure.SOURCE_ERROR, TruncationPoint.LINE_END, destination)
        yield FailureCase("cat under bash", Failure.SOURCE_ERROR, TruncationPoint.LINE_END, destination)
        yield FailureCase("python", Failure.SOURCE_ERROR, TruncationPoint.LINE_END, destination)
        yield FailureCase("duckdb", Failure.SOURCE_ERROR, TruncationPoint.UNCONTROLLED, destination)


def run_failing_writer(workspace: Workspace, case: FailureCase, content: bytes, output_directory: Path) -> int:
    """Returns the number of bytes that the writer wrote before it failed as case intends."""
    writer = WRITERS[case.writer_name]
    delivery = Delivery.ERROR if case.failure is Failure.SOURCE_ERROR else Delivery.STALL
    initial_size = workspace.get_received_size()
    with (
        writer.serve_source(workspace.create_directory() / "a.csv", content, delivery) as source,
        workspace.start_command(writer.command, source, output_directory) as process,
    ):
        if delivery is Delivery.STALL:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while workspace.get_received_size() - initial_size < writer.interrupt_size:
                assert process.poll() is None, f"exited before the signal: {wait_for_exit(process)}"
                assert time.monotonic() < deadline, f"wrote fewer than {writer.interrupt_size} bytes"
                time.sleep(0.005)
            os.killpg(process.pid, signal.Signals[case.failure])
            os.killpg(process.pid, signal.SIGCONT)
            source.end_stall()
        process_result = wait_for_exit(process)
    expected_exits = {
        Failure.SIGINT: writer.on_sigint,
        Failure.SIGKILL: ExpectedExit(-signal.SIGKILL),
        Failure.SOURCE_ERROR: writer.on_source_error,
    }
    assert_exit(process_result, expected_exits[case.failure])
    written_size = workspace.get_received_size() - initial_size
    assert len(HEADER) < written_size < len(content)
    actual_point = TruncationPoint.LINE_END if content[:written_size].endswith(b"\n") else TruncationPoint.INSIDE_VALUE
    assert case.truncation_point in (actual_point, TruncationPoint.UNCONTROLLED)
    return written_size


# The rerun does not read the table first, since a reader would wait for a pending revert.
@pytest.mark.parametrize("is_rerun", [False, True], ids=["no rerun", "rerun"])
@pytest.mark.parametrize("case", list(list_failure_cases()), ids=str)
def test_a_failed_writer_leaves_no_truncated_value_and_its_rerun_no_duplicate(
    workspace: Workspace, case: FailureCase, is_rerun: bool
) -> None:
    writer, rows = WRITERS[case.writer_name], generate_rows(case.truncation_point)
    content = format_csv(rows)
    old_rows = [] if case.destination is Destination.EMPTY_TABLE else OLD_ROWS
    table = workspace.create_table(old_rows)
    is_overwrite = case.destination is Destination.OVERWRITE_ALL
    output_directory = table / ".overwrite-all" if is_overwrite else table

    written_size = run_failing_writer(workspace, case, content, output_directory)

    if is_rerun:
        with writer.serve_source(workspace.create_directory() / "a.csv", content, Delivery.COMPLETE) as source:
            command = writer.rerun_command or writer.command
            assert_exit(workspace.run_command(command, source, output_directory), ExpectedExit(0))
        new_rows = rows
    elif case.failure in writer.closes_after and case.truncation_point is TruncationPoint.LINE_END:
        new_rows = rows[: content.count(b"\n", len(HEADER), written_size)]
    else:
        new_rows = []
    assert_rows(table, new_rows if is_overwrite and new_rows else old_rows + new_rows)


@pytest.mark.parametrize("is_rerun", [False, True], ids=["no rerun", "rerun"])
@pytest.mark.parametrize("truncation_point", EXACT_TRUNCATION_POINTS)
@pytest.mark.parametrize("options", ["-a", "-a --inplace", "-a --partial"])
def test_the_zeros_that_rsync_sends_after_a_read_error_are_not_inserted(
    workspace: Workspace, options: str, truncation_point: TruncationPoint, is_rerun: bool
) -> None:
    """rsync pads the file to its full size, closes it without a final line terminator, and then fails."""
    table, rows = workspace.create_table([]), generate_rows(truncation_point)
    command, source_path = build_command(f'rsync {options} "$SOURCE" "$TARGET"'), workspace.create_directory() / "a.csv"
    initial_size = workspace.get_received_size()
    with sources.serve_regular_file(source_path, format_csv(rows), Delivery.ERROR) as source:
        # The status is 11 if the mount refuses a write or the close.
        assert_exit(
            workspace.run_command(command, source, table), ExpectedExit(23, "read errors", other_statuses=(11,))
        )
    assert workspace.get_received_size() > initial_size
    if is_rerun:
        assert_exit(workspace.run_command(command, Source(source_path), table), ExpectedExit(0))
    assert_rows(table, rows if is_rerun else [])


def test_a_rerun_after_a_close_inside_a_record_is_refused_until_a_rollback(workspace: Workspace) -> None:
    """Python's close on an exception looks like any other, so the truncated value is committed."""
    table, rows = workspace.create_table(OLD_ROWS), generate_rows(TruncationPoint.INSIDE_VALUE)[:3]
    with (table / ".meta/snapshots.csv").open() as listing:
        (snapshot,) = csv.DictReader(listing)
    source_path = workspace.create_directory() / "a.csv"
    source_path.write_bytes(format_csv(rows))
    script = "with open(target, 'w') as output: output.write(open(source).read()[:-5]); raise ValueError('early')"
    assert_exit(
        workspace.run_command(build_python_command(script), Source(source_path), table), ExpectedExit(1, "early")
    )

    rerun_command = WRITERS["cp"].command
    assert_exit(workspace.run_command(rerun_command, Source(source_path), table), ExpectedExit(1, "not permitted"))
    assert "roll back that load" in (table / ".meta/log").read_text()
    assert_rows(table, [*OLD_ROWS, *rows[:-1], rows[-1][:-4]])

    (table / ".ctl").write_text(f"rollback {snapshot['snapshot_id']}\n")
    assert_exit(workspace.run_command(rerun_command, Source(source_path), table), ExpectedExit(0))
    assert_rows(table, OLD_ROWS + rows)


@dataclass(frozen=True)
class LateFailureCase:
    """A command that finishes $TARGET from $SOURCE, and then fails."""

    command: list[str]
    expected_exit: ExpectedExit
    # Text without a final line terminator is what a transfer tool's failure could revert.
    is_terminated: bool = False
    deletes_source: bool = False
    serve_source: SourceFactory = sources.serve_regular_file
    is_overwrite: bool = False


MISSING_FILE = ExpectedExit(1, "missing.*No such file")
KILLED = ExpectedExit(-signal.SIGKILL)
MV = LateFailureCase(build_command('mv "$SOURCE" missing "$DIRECTORY"'), MISSING_FILE, deletes_source=True)
PYTHON_WRITES = {
    "python": "with open(target, 'w') as output: output.write(open(source).read())",
    "pandas": "import pandas; pandas.read_csv(source).to_csv(target, index=False)",
}
PYTHON_FAILURES = {
    "raises": ("raise ValueError('late')", ExpectedExit(1, "late")),
    "is killed": ("import signal; signal.raise_signal(signal.SIGKILL)", KILLED),
}
SHELL_WRITES = {
    "builtin": 'printf %s "$(cat "$SOURCE")" > "$TARGET"',
    "group": '{ printf %s "$(cat "$SOURCE")"; echo; } > "$TARGET"',
    "descriptor 3": 'exec 3> "$TARGET"; printf %s "$(cat "$SOURCE")" >&3; exec 3>&-',
    "cat": 'cat "$SOURCE" > "$TARGET"',
}
SIGPIPE_AFTER_CLOSE = """
import signal
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
read_end, write_end = os.pipe()
os.close(read_end)
os.dup2(descriptor := os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
os.close(descriptor)
os.write(1, open(source, "rb").read())
os.close(1)
os.write(write_end, b"done")
"""
# Apart from the fsync, these are the calls of DuckDB's failed COPY.
FSYNC_AND_UNLINK = """
import duckdb
descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
os.ftruncate(descriptor, 0)
os.fstat(descriptor)
os.write(descriptor, open(source, "rb").read())
os.fsync(descriptor)
os.close(descriptor)
os.unlink(target)
raise ValueError("late")
"""
DUCKDB_LATER_COPY_FAILS = f"""{CONNECT_DUCKDB}
connection.execute(f"copy (from read_csv('{{source}}')) to '{{target}}'")
query = "select range id, if(range < 100000, 'x', error('late')) note from range(200000)"
connection.execute(f"copy ({{query}}) to '{{os.path.dirname(target)}}/b.csv'")
"""

LATE_FAILURE_CASES = {
    "mv": MV,
    "mv to overwrite-all": replace(MV, is_overwrite=True),
    "busybox mv": replace(MV, command=build_shell_command("busybox sh", 'mv "$SOURCE" missing "$DIRECTORY"')),
    **{
        program: LateFailureCase(build_command(f'{program} "$SOURCE" missing "$DIRECTORY"'), MISSING_FILE)
        for program in ("cp", "busybox cp", "install")
    },
    **{
        f"rsync {options}": LateFailureCase(
            build_command(f'rsync {options} --remove-source-files "$SOURCE" missing "$DIRECTORY"'),
            replace(MISSING_FILE, status=23),
            deletes_source=True,
        )
        for options in ("-a", "-a --inplace", "-a --inplace --fsync")
    },
    "scp upload": LateFailureCase(
        build_command(f'scp -D {SFTP_SERVER} "$SOURCE" missing "localhost:$DIRECTORY"'),
        replace(MISSING_FILE, status=255),
    ),
    "sftp download with fsync": LateFailureCase(
        build_command(f"""sftp -D {SFTP_SERVER} -b <(printf '%s\\n' "get -f $SOURCE $TARGET" 'get missing')"""),
        ExpectedExit(1, "missing.*not found"),
    ),
    "tar": LateFailureCase(
        build_shell_command(
            "bash",
            'cp "$SOURCE" a.csv; tar cf a.tar a.csv; tar xf a.tar -C "$DIRECTORY" a.csv missing',
        ),
        ExpectedExit(2, "missing: Not found in archive"),
    ),
    "gunzip": LateFailureCase(
        # gunzip writes next to its input, so the input has a scratch suffix.
        build_shell_command("bash", 'gzip < "$SOURCE" > "$TARGET.tmp"; gunzip -S .tmp "$TARGET.tmp" missing'),
        MISSING_FILE,
    ),
    "curl": LateFailureCase(
        build_command('curl -fsS -o "$TARGET" "$SOURCE" -o "$DIRECTORY/b.csv" "$SOURCE.missing"'),
        ExpectedExit(22, "404"),
        is_terminated=True,
        serve_source=sources.serve_http,
    ),
    "wget": LateFailureCase(
        build_command('wget --no-config -P "$DIRECTORY" "$SOURCE" "$SOURCE.missing"'),
        ExpectedExit(8, "404"),
        is_terminated=True,
        serve_source=sources.serve_http,
    ),
    **{
        awk: LateFailureCase(
            build_command(f"""{awk} -v f="$TARGET" '{{ print > f }} END {{ close(f); exit 3 }}' "$SOURCE" """),
            ExpectedExit(3),
        )
        for awk in ("mawk", "gawk")
    },
    **{
        f"{name} under {shell}": LateFailureCase(
            build_shell_command(shell, f'{write} && rm "$SOURCE"; exit 1'),
            ExpectedExit(1, r"\A\Z"),
            deletes_source=True,
        )
        for shell in SHELLS
        for name, write in SHELL_WRITES.items()
    },
    **{
        f"{name} {failure}": LateFailureCase(
            build_python_command(f"{write}\nos.unlink(source)\n{statement}"), expected_exit, deletes_source=True
        )
        for name, write in PYTHON_WRITES.items()
        for failure, (statement, expected_exit) in PYTHON_FAILURES.items()
    },
    "fsync and unlink": LateFailureCase(build_python_command(FSYNC_AND_UNLINK), ExpectedExit(1, "late")),
    "SIGPIPE after closing stdout": LateFailureCase(
        build_python_command(SIGPIPE_AFTER_CLOSE), ExpectedExit(-signal.SIGPIPE)
    ),
    "duckdb": LateFailureCase(
        build_python_command(DUCKDB_LATER_COPY_FAILS), ExpectedExit(1, "Invalid Input Error: late")
    ),
}
LATE_FAILURE_ROWS = generate_rows(TruncationPoint.INSIDE_VALUE)[:100]


@dataclass(frozen=True)
class LateFailureResult:
    table: Path
    process_result: ProcessResult
    is_source_deleted: bool
    rows_at_exit: list[str]


def run_late_failure_case(workspace: Workspace, case: LateFailureCase) -> LateFailureResult:
    table, source_path = workspace.create_table(OLD_ROWS), workspace.create_directory() / "a.csv"
    content = format_csv(LATE_FAILURE_ROWS)[: None if case.is_terminated else -1]
    with case.serve_source(source_path, content, Delivery.COMPLETE) as source:
        did_source_exist = source_path.exists()
        output_directory = table / ".overwrite-all" if case.is_overwrite else table
        process_result = workspace.run_command(case.command, source, output_directory)
    return LateFailureResult(table, process_result, did_source_exist and not source_path.exists(), read_rows(table))


@pytest.fixture(scope="module")
def late_failure_results(workspace: Workspace) -> dict[str, LateFailureResult]:
    """Runs all LATE_FAILURE_CASES, so that they share one wait for the end of the revert window."""
    results = {name: run_late_failure_case(workspace, case) for name, case in LATE_FAILURE_CASES.items()}
    time.sleep(1.5 * REVERT_WINDOW_SECONDS)
    return results


@pytest.mark.parametrize("name", LATE_FAILURE_CASES)
def test_a_finished_file_stays_after_its_writer_fails(
    late_failure_results: dict[str, LateFailureResult], name: str
) -> None:
    case, result = LATE_FAILURE_CASES[name], late_failure_results[name]
    assert_exit(result.process_result, case.expected_exit)
    assert result.is_source_deleted == case.deletes_source
    expected_rows = LATE_FAILURE_ROWS if case.is_overwrite else OLD_ROWS + LATE_FAILURE_ROWS
    assert result.rows_at_exit == sorted(expected_rows)
    assert_rows(result.table, expected_rows)
