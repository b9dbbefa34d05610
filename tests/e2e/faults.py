# SPDX-License-Identifier: MIT
"""Makes calls fail inside a running daemon: dsd_faulty, which is dsd linked with faults.c.

    daemon, faults = start_faulty(start_daemon, scratch)
    with faults.failing("perf_open", errno.EMFILE, skip=3):
        reply = connection.request("session.set", name="s", period=7)
    assert faults.failed == 1

Only the calls of dsd's own code fail, except that "alloc" reaches into its libraries. Arm it
while the daemon has nothing else to do, or expect its timers to take some of the failures.
"user" takes a uid for its code, and makes the look-up of that user hang; 0, of any group too.
"""

import contextlib
import mmap
import struct

CALLS = ["perf_open", "mmap", "ioctl", "open", "event_add", "decode", "rename", "alloc",
         "large_alloc", "sync", "lost_count", "user", "maps"]
FOREVER = 2**63


class Faults:
    def __init__(self, path):
        path.write_bytes(bytes(40))
        with path.open("r+b") as file:
            self.plan = mmap.mmap(file.fileno(), 0)

    @contextlib.contextmanager
    def failing(self, call, code, skip=0, times=1):
        """After `skip` calls of that kind, `times` calls fail with the errno `code`."""
        self.plan[8:] = struct.pack("4Q", skip, times, code, 0)
        self.plan[0] = CALLS.index(call) + 1
        try:
            yield
        finally:
            self.plan[0] = 0

    @property
    def failed(self):
        """How many calls have failed since the last failing() began."""
        return struct.unpack_from("Q", self.plan, 32)[0]


def start_faulty(start_daemon, scratch, config=""):
    faults = Faults(scratch / "faults")
    daemon = start_daemon(config, program="dsd_faulty", env={"DSD_FAULTS": str(scratch / "faults")})
    return daemon, faults
