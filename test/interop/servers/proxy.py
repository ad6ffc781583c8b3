"""A TCP proxy that injects a fault when a request matches a pattern."""

import re
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from servers.process import find_free_port


@dataclass
class Fault:
    """Triggers once. The client's connection is closed, so it never receives the reply."""

    request_pattern: re.Pattern[bytes]
    delivers_request: bool
    action: Callable[[], object]
    delayed_until: threading.Event | None = None
    """If set, the undelivered request is sent to the server when this event is set."""
    completed: threading.Event = field(default_factory=threading.Event)


class Proxy:
    def __init__(self, target_port: int) -> None:
        self.port = find_free_port()
        self.bytes_received = 0
        self._target_port = target_port
        self._pending_fault: Fault | None = None
        self._lock = threading.Lock()
        self._forwarding_enabled = threading.Event()
        self._forwarding_enabled.set()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def inject_fault(
        self,
        request_pattern: bytes,
        *,
        delivers_request: bool,
        action: Callable[[], object] = lambda: None,
        delayed_until: threading.Event | None = None,
    ) -> Fault:
        """Drops the next matching request or, with delivers_request, only its reply. Then calls action."""
        fault = self._pending_fault = Fault(
            re.compile(request_pattern, re.DOTALL), delivers_request, action, delayed_until
        )
        return fault

    @contextmanager
    def stall_traffic(self) -> Iterator[None]:
        """Simulates a hung server: connections are accepted, but no data is forwarded."""
        self._forwarding_enabled.clear()
        try:
            yield
        finally:
            self._forwarding_enabled.set()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay_connection, args=self._listener.accept()[:1], daemon=True).start()

    def _take_matching_fault(self, data: bytes) -> Fault | None:
        with self._lock:
            fault = self._pending_fault
            if fault is None or not fault.request_pattern.search(data):
                return None
            self._pending_fault = None
            return fault

    def _relay_connection(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._target_port)) as server:
            for connection in (client, server):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            fault = None
            while True:
                readable = select.select([client, server], [], [])[0][0]
                if not (data := readable.recv(1 << 18)):
                    return
                self._forwarding_enabled.wait()
                if readable is client:
                    fault = fault or self._take_matching_fault(data)
                    if fault and not fault.delivers_request:
                        break
                    server.sendall(data)
                elif fault and not data.startswith(b"HTTP/1.1 100"):
                    break
                else:
                    with self._lock:
                        self.bytes_received += len(data)
                    client.sendall(data)
            while (
                fault.delayed_until
                and select.select([client], [], [], 0.2)[0]
                and (remaining_data := client.recv(1 << 18))
            ):
                data += remaining_data
            fault.action()
            if fault.delayed_until:
                fault.delayed_until.wait()
                server.sendall(data)
                server.recv(1)
            fault.completed.set()
