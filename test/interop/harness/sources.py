"""Sources that deliver a file completely, stall in the middle of it, or fail there."""

import gzip
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# Larger than the 256 KiB buffers of gzip, rsync and pandas, so that each writes before this offset.
TRUNCATION_OFFSET = 320 * 1024
SFTP_SERVER = "/usr/lib/openssh/sftp-server"


class Delivery(Enum):
    COMPLETE = auto()
    STALL = auto()
    ERROR = auto()


@dataclass(frozen=True)
class Source:
    """The location, environment and command prefix with which a writer reads a source."""

    location: str | Path
    environment: dict[str, str] = field(default_factory=dict)
    command_prefix: tuple[str, ...] = ()
    # For a writer that has caught its signal just before a blocking read.
    end_stall: Callable[[], None] = lambda: None


type SourceFactory = Callable[[Path, bytes, Delivery], AbstractContextManager[Source]]
"""Takes a path in an empty directory, the content, and how to deliver it."""


def _inject_into_reads(path: Path, fault: str) -> Source:
    """A regular file whose second and later reads get strace's fault."""
    # Without the zero-copy calls, which would copy the whole file at once, tools fall back to read.
    zero_copy = "sendfile,copy_file_range"
    options = ("-DD", "-f", "-qq", "-o", os.devnull, "-P", str(path), f"--trace=read,{zero_copy}")
    injections = (f"--inject={zero_copy}:error=ENOSYS", f"--inject=read:{fault}:when=2+")
    return Source(path, command_prefix=("strace", *options, *injections))


@contextmanager
def _serve_stalled_fifo(path: Path, content: bytes) -> Iterator[Source]:
    is_released = threading.Event()

    def write_fifo() -> None:
        with suppress(BrokenPipeError), path.open("wb", buffering=0) as fifo:
            fifo.write(content[:TRUNCATION_OFFSET])
            is_released.wait()

    os.mkfifo(path)
    writer_thread = threading.Thread(target=write_fifo, daemon=True)
    writer_thread.start()
    try:
        yield Source(path, end_stall=is_released.set)
    finally:
        is_released.set()


@contextmanager
def serve_regular_file(path: Path, content: bytes, delivery: Delivery) -> Iterator[Source]:
    """For a tool that does not read a FIFO. A stall stops the reader until SIGCONT, and an error is EIO."""
    path.write_bytes(content)
    faults = {Delivery.STALL: "signal=SIGSTOP", Delivery.ERROR: "error=EIO"}
    yield _inject_into_reads(path, faults[delivery]) if delivery in faults else Source(path)


def serve_stream(path: Path, content: bytes, delivery: Delivery) -> AbstractContextManager[Source]:
    """A stall is a FIFO that stays open, and an error is EIO."""
    if delivery is Delivery.STALL:
        return _serve_stalled_fifo(path, content)
    return serve_regular_file(path, content, delivery)


def serve_text(path: Path, content: bytes, delivery: Delivery) -> AbstractContextManager[Source]:
    """As serve_stream, but an error is a byte that is not UTF-8."""
    if delivery is Delivery.ERROR:
        return serve_stream(
            path, content[:TRUNCATION_OFFSET] + b"\xff" + content[TRUNCATION_OFFSET:], Delivery.COMPLETE
        )
    return serve_stream(path, content, delivery)


def serve_gzip(path: Path, content: bytes, delivery: Delivery) -> AbstractContextManager[Source]:
    """As serve_stream, but an error is an archive that ends after TRUNCATION_OFFSET bytes of content."""
    archive = gzip.compress(content, compresslevel=0)
    if delivery is Delivery.ERROR:
        end = archive.index(content[TRUNCATION_OFFSET : TRUNCATION_OFFSET + 64])
        return serve_stream(path.with_suffix(".gz"), archive[:end], Delivery.COMPLETE)
    return serve_stream(path.with_suffix(".gz"), archive, delivery)


@contextmanager
def serve_http(path: Path, content: bytes, delivery: Delivery) -> Iterator[Source]:
    """A loopback server with range requests. An error closes the connection before Content-Length."""
    is_released = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path != f"/{path.name}":
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
            self.send_response(HTTPStatus.PARTIAL_CONTENT if start else HTTPStatus.OK)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(content[start : None if delivery is Delivery.COMPLETE else TRUNCATION_OFFSET])
            if delivery is Delivery.STALL:
                is_released.wait()

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield Source(f"http://127.0.0.1:{server.server_port}/{path.name}")
        finally:
            is_released.set()
            server.shutdown()


def _make_transport_factory(script: str, disconnect_command: str = "exit") -> SourceFactory:
    """$TRANSPORT replaces ssh. In script, `relay` copies one direction, and an error is a lost connection."""

    @contextmanager
    def serve_transport(path: Path, content: bytes, delivery: Delivery) -> Iterator[Source]:
        truncate_command = f"stdbuf -o0 head -c {TRUNCATION_OFFSET}"
        relay = {
            Delivery.COMPLETE: "cat",
            # A sleep that is forked as the signal arrives misses it, and would keep the standard error open.
            Delivery.STALL: f"{truncate_command}; while :; do sleep 0.1; done",
            Delivery.ERROR: f"{truncate_command}; {disconnect_command}",
        }[delivery]
        path.write_bytes(content)
        transport = path.with_name("transport")
        # Without the trap, bash ignores a SIGINT that arrives as its child exits normally.
        transport.write_text(f"#!/bin/bash\nrelay() {{ trap 'exit 130' INT; {relay}; }}\n{script}\n")
        transport.chmod(0o755)
        yield Source(path, {"TRANSPORT": str(transport)})

    return serve_transport


# rsync passes the host, and then the server's command line. Only the receiver is disconnected: if the sender
# failed first, the receiver could get a signal during a write, and would then write that buffer twice.
serve_rsync_upload = _make_transport_factory('shift; exec "$@" < <(relay)', "exec cat > /dev/null")
serve_sftp_upload = _make_transport_factory(f"exec {SFTP_SERVER} < <(relay)")
serve_sftp_download = _make_transport_factory(f"relay < <(exec {SFTP_SERVER})")
