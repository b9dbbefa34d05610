# SPDX-License-Identifier: MIT
"""The workload `mapper`, which makes many mappings and forks."""
import pathlib

import rig

CODE, DATA, PAGE = 0x200000000000, 0x300000000000, 4096
COMMON, OWN = "/memfd:common (deleted)", "/memfd:own (deleted)"


class Mapper:
    """mapper("code 10") has the workload do that."""

    def __init__(self, daemon, *commands, user=rig.SELF):
        self.process = daemon.spawn("mapper", user=user, bufsize=0)
        self.pid = self.process.pid
        self("code 0", *commands)

    def __call__(self, *commands):
        for command in commands:
            self.process.stdin.write(f"{command}\n".encode())
            assert self.process.stdout.readline() == b"done\n"
        rig.wait_until_asleep(self.pid)

    def workers(self):
        path = pathlib.Path(f"/proc/{self.pid}/task/{self.pid}/children")
        return [int(pid) for pid in path.read_text().split()]


def is_code(address):
    return CODE <= int(address, 16) < CODE + 2**32


def code_samples(records):
    return [sample for sample in rig.of_type(records, "sample") if is_code(sample["ip"])]
