#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Prints the data address and the latency of each sample of a session: watch.py SESSION"""
import json
import os
import socket
import sys


def watch(name: str) -> None:
    request = {"jsonrpc": "2.0", "id": 1, "method": "session.watch", "params": {"name": name}}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ.get("DSD_SOCKET") or "/run/dsd/dsd.sock")
        connection.sendall(json.dumps(request).encode() + b"\n")
        for line in connection.makefile("rb"):
            if not line.endswith(b"\n"):
                break
            record = json.loads(line)  # the reply first, then records
            if "error" in record:
                sys.exit(record["error"]["message"])
            if "addr" in record:
                print(record["addr"], record.get("latency", "-"))  # absent is not zero
            if record.get("type") == "end":
                print("produced", record["produced"])
                return
    sys.exit("the daemon went away before the end of the stream")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        watch(sys.argv[1])
    except OSError as error:
        sys.exit(f"cannot watch {sys.argv[1]}: {error.strerror}")
