# SPDX-License-Identifier: MIT
"""`dsctl decode` on recordings: as written, after other tools have had them, and cut short."""
import json
import re
import subprocess

import pytest

import perfdata as pd
import rig
import schemas


@pytest.fixture(scope="module")
def recording(tools):
    data = pd.PerfData()
    loads = data.event("mem-loads", pd.MEMORY | pd.CALLCHAIN | pd.BRANCH_STACK)
    data.comm(10, 'caf\u00e9 "1"', execed=True)
    data.mmap(10, 0x400000, 0x1000, "/bin/prog", build_id="ab" * 20)
    for i in range(6):
        data.sample(loads, pid=10, ip=0x400123, addr=2**63 + i, latency=100 * i, stack=[1, 2],
                    lbr=[(3, 4, False, 5)])
    data.lost(7)
    return tools.dsctl("decode", input=data.file()).stdout


def dumped(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records).encode()


def jq(recording, *args):
    return subprocess.run(["jq", *args], input=recording, capture_output=True, check=True).stdout


VARIANTS = {
    "same": lambda lines: lines,
    "crlf": lambda lines: lines.replace(b"\n", b"\r\n"),
    "bom": lambda lines: b"\xef\xbb\xbf" + lines,
    "blank lines": lambda lines: b"\n" + lines.replace(b"\n", b"\n \t\n"),
    "no last newline": lambda lines: lines[:-1],
    "sorted and spaced": lambda lines: dumped(rig.parse(lines), sort_keys=True),
    "indented": lambda lines: dumped(rig.parse(lines), indent=4),
    "jq": lambda lines: jq(lines, "."),
    "jq -c": lambda lines: jq(lines, "-c", "."),
    "from socat": lambda lines: b'{"jsonrpc":"2.0","id":1,"result":{}}\n' + lines,
    "from the future": lambda lines: lines.replace(b"\n", b'\n{"type":"new"}\n').replace(
        b'"sample",', b'"sample","new":[{}],'),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_the_same(tools, recording, variant):
    lines = tools.dsctl("decode", input=VARIANTS[variant](recording)).stdout
    assert rig.parse(lines) == rig.parse(recording)


def test_a_compressed_recording_reads_the_same(tools, scratch, recording):
    tools.dsctl("decode", "-o", scratch / "r.zst", input=recording)
    assert (scratch / "r.zst").read_bytes().startswith(b"\x28\xb5\x2f\xfd")
    assert tools.dsctl("decode", scratch / "r.zst").stdout == recording


def test_views_add_up(tools, recording):
    first = tools.dsctl("decode", "--where", "latency > 100", "--fields", "tid,latency",
                        input=recording).stdout
    records = rig.parse(tools.dsctl("decode", "--where", "latency < 300", input=first).stdout)
    assert rig.of_type(records, "sample") == [{"type": "sample", "tid": 10, "latency": 200}]
    assert records[0]["view"]["where"] == "(latency > 100) and (latency < 300)"
    end = rig.check_balance(records)
    assert (end["produced"], end["filtered"]) == (13, 5)


def test_samples_that_jq_removed_count_as_filtered(tools, recording):
    lines = jq(recording, "-c", 'select(.type != "sample" or .latency > 300)')
    end = rig.check_balance(rig.parse(tools.dsctl("decode", input=lines).stdout))
    assert (end["produced"], end["delivered"], end["filtered"], end["exact"]) == (13, 2, 4, True)


@pytest.mark.parametrize("word", ["Sample", "sample ", "sample."])
def test_a_sample_whose_type_is_misspelt_is_missed_aloud(tools, recording, word):
    lines = recording.replace(b'"sample"', b'"%s"' % word.encode(), 2)
    for verb in ["decode"], ["report", "mem", "--json"]:
        said = tools.dsctl(*verb, "-", input=lines).stdout
        assert b"2 in all and the first in line 5" in said


def test_samples_alone_are_an_excerpt(tools, recording):
    lines = jq(recording, "-c", "select(.latency > 300)")
    records = rig.parse(tools.dsctl("decode", input=lines).stdout)
    schemas.check_records(records)
    assert rig.of_type(records, "sample") == rig.parse(lines)
    assert "excerpt" in records[0]["notices"][0] and records[1]["type"] == "config"
    assert not rig.check_balance(records)["exact"]


def test_a_cut_recording_gives_its_whole_records(tools, recording):
    ends = [at for at, byte in enumerate(recording) if byte == ord("\n")][:-1]
    for cut in sorted({*range(1, len(recording) - 1, 41), *ends, *(end + 1 for end in ends)}):
        result = tools.dsctl("decode", input=recording[:cut], check=False)
        assert result.returncode == 1 and b"is incomplete" in result.stderr, cut
        records = rig.parse(result.stdout)
        assert records[:-1] == rig.parse(recording)[:sum(end <= cut for end in ends)], cut
        assert not records or rig.check_balance(records)["reason"] == "truncated"

    again = tools.dsctl("decode", input=result.stdout, check=False)
    assert (again.returncode, again.stdout) == (1, result.stdout) and b"incomplete" in again.stderr


def test_a_cut_or_damaged_zst_gives_its_whole_blocks(tools, recording):
    lines = recording.splitlines(keepends=True)
    packed = pd.zstd(b"".join(lines[:4] + lines[4:10] * 500 + lines[10:]))
    for data, reason, least in ((packed[:-8], "truncated", 2500),
                                (packed[:-4] + b"oops", "error", 3000)):
        result = tools.dsctl("decode", "--fields", "cpu", input=data, check=False)
        end = rig.check_balance(rig.parse(result.stdout))
        assert (result.returncode, end["reason"]) == (1, reason) and end["delivered"] >= least


@pytest.mark.parametrize("change, why", [
    (lambda lines: lines.replace(b'"latency":200', b'"latency":"slow"'), "line 7: .*latency"),
    (lambda lines: lines.replace(b'"latency":200,', b'"latency":200,\n'), "line 7: "),
    (lambda lines: lines.replace(b'"latency":200', b'"x":"%s"' % (b"x" * 2**20)),
     "line 7: .*1 MiB"),
    (lambda lines: lines.replace(b'"format":1', b'"format":2'), "line 1: .*upgrade"),
    (lambda lines: lines.replace(b'"format":1', b'"format":"n/a"'), "line 1: .*format"),
    (lambda lines: lines.replace(b"\n", b"\r"), "line 1: .*carriage return"),
    (lambda lines: lines.replace(b'"cause":', b'"type":'), "line 2: .*two members 'type'"),
    (lambda lines: lines + lines, "line 13: another recording"),
    (lambda lines: lines + lines.splitlines()[4], "line 13: .*follows the end"),
    (lambda lines: jq(lines, "-s", "."), r"line 1: .*jq -c"),
    (lambda lines: jq(lines, "-c", "{addr}"), "line 1: .*type"),
    (lambda lines: b"\n\n", "no records"),
])
def test_what_cannot_be_read_is_named_by_line_and_cause(tools, recording, change, why):
    result = tools.dsctl("decode", input=change(recording), check=False)
    assert result.returncode == 1 and re.search(why, result.stderr.decode()), result.stderr
