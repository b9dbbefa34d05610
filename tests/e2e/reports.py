# SPDX-License-Identifier: MIT
"""What the tests of `dsctl report` and `dsctl top` share."""
import json
import re
import unicodedata

import perfdata as pd
import subject

KINDS = ("mem", "data", "sharing", "pages", "code", "branches", "types", "processes")
HOSTILE = "\x1b[2J\x1b]0;x\x07\x9b%n\r\n<b>"


def report(runner, kind, *args, **options):
    """The JSON of a report. `runner` is the tools or a daemon."""
    return json.loads(runner.dsctl("report", kind, "--json", *args, **options).stdout)


def width(line):
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in line)


def text(runner, kind, *args, **options):
    """A report for people, which must fit 100 columns, be plain text, and end with its limits."""
    output = runner.dsctl("report", kind, *args, **options).stdout.decode()
    assert max(map(width, output.split("\n"))) <= 100, output
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", output), output
    assert output.split("\n\n")[-1].startswith("Limits: "), output
    return output


def limits(answer):
    """The texts of the limits, joined by kind."""
    found = {}
    for limit in answer["limits"]:
        found[limit["kind"]] = found.get(limit["kind"], "") + limit["text"]
    return found


def memory_data(pid=10):
    """A perf.data with a process that has 4 MiB at 0x10000000; and its events."""
    data = pd.PerfData()
    loads = data.event("mem-loads", pd.MEMORY, type=pd.TYPE_RAW, config=0x1cd, period=100,
                       precise=2)
    stores = data.event("mem-stores", pd.MEMORY, type=pd.TYPE_RAW, config=0x82d0, period=100,
                        precise=2)
    data.comm(pid, "made-up", execed=True)
    data.mmap(pid, 0x10000000, 4 << 20, prot="rw-p")
    return data, loads, stores


def hostile_recording():
    """Names that would clear a screen, or overflow a line, in every place that has names."""
    names = (HOSTILE, "漢字" * 200, "x" * 5000)
    records = [subject.mapping(0x1000, 0x9000, "/" + HOSTILE, prot="rwxp")]
    records += [
        subject.sample(0x1000 + i, 0x2000 + 8 * i, tid=subject.PID + i, comm=name, sym=name,
                       line=f"/{name}:1", event=HOSTILE, time=1000 + i, latency=50 - i,
                       data_type=name, member=name,
                       mem={"raw": hex(pd.HITM)}, lbr=[{"from": "0x1000", "to": "0x1010"}])
        for i, name in enumerate(names)] * 2
    records.append({"type": "state", "state": "notice", "active": True, "reason": HOSTILE})
    return subject.recording(records)
