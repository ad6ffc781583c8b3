"""Counts the opens of files."""

import ctypes
import os
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

IN_CLOSE, IN_OPEN, IN_ISDIR = 0x18, 0x20, 0x40000000


@contextmanager
def watch_opens(root: Path) -> Iterator[Counter[Path]]:
    """Yields a Counter that is filled on exit with the open count, by any process, of each file under root."""
    libc = ctypes.CDLL(None)
    descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    # The kernel merges identical adjacent events, so closes are watched too.
    directories_by_watch = {
        libc.inotify_add_watch(descriptor, os.fsencode(d), IN_OPEN | IN_CLOSE): Path(d) for d, _, _ in os.walk(root)
    }
    assert descriptor >= 0 and min(directories_by_watch) >= 0, "inotify is not available"
    open_counts: Counter[Path] = Counter()
    with open(descriptor, "rb", buffering=0) as queue:
        yield open_counts
        while events := queue.read(1 << 16):
            while events:
                watch, mask, _, length = struct.unpack_from("iIII", events)
                if mask & IN_OPEN and not mask & IN_ISDIR:
                    open_counts[directories_by_watch[watch] / os.fsdecode(events[16 : 16 + length].rstrip(b"\0"))] += 1
                events = events[16 + length :]
