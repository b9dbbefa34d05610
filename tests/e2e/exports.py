# SPDX-License-Identifier: MIT
"""What the tests of `dsctl export` share: inputs with known answers, and independent readers."""
import collections
import functools
import gzip
import html
import json
import pathlib
import re
import shutil
import subprocess

import pytest

import rig

PROFILE_PROTO = pathlib.Path("/usr/share/gocode/src/github.com/google/pprof/proto/profile.proto")
# The faults of tests/workloads/wordcount.c, by the end of their stack.
FAULTS = {
    ("main", "scan_text", "read_chunk"): 8192,
    ("main", "scan_text", "claim_bucket"): 4096,
    ("main", "scan_text", "append_word"): 2048,
    ("main", "sort_words", "merge_runs"): 4096,
}
FAULT_SPEC = ("-e", "page-faults:u", "-c", "1", "-g")


def run(program, *args, **options):
    """Runs another project's program, which must succeed."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *map(str, args)], capture_output=True, timeout=rig.TIMEOUT,
                          **options)
    assert done.returncode == 0, done.stderr
    return done


def perf(*args, **options):
    return run("perf", *args, **options).stdout.decode(errors="replace")


def record_faults(tools, path, *args):
    """A perf.data of wordcount, by perf."""
    if reason := rig.cannot_sample():
        pytest.skip(reason)
    perf("record", *FAULT_SPEC, "-d", *rig.PERF_RING, "--no-buildid-cache", "--no-bpf-event",
         "-o", path, "--", tools["wordcount"], *args)
    return path


def recording(*records):
    """A whole recording of made-up records; those without a type are samples."""
    records = [{"type": "sample", **record} for record in records]
    count = sum(record["type"] in ("sample", "branch") for record in records)
    lost = dict.fromkeys(("hardware", "kernel", "client"), 0)
    for record in rig.of_type(records, "lost"):
        lost[record["stage"]] += record["count"]
    return "".join(json.dumps(record) + "\n" for record in [
        {"type": "header", "format": 1, "source": "model", "clock": "monotonic"},
        {"type": "config", "gen": 1, "events": []},
        *records,
        {"type": "end", "reason": "stopped", "produced": count + sum(lost.values()),
         "delivered": count, "filtered": 0, "lost": lost, "exact": True},
    ]).encode()


def read_folded(text):
    lines = [line.rsplit(" ", 1) for line in text.decode().split("\n") if line]
    stacks = {tuple(frames.split(";")): int(count) for frames, count in lines}
    assert len(stacks) == len(lines)
    return stacks


def known_faults(stacks):
    """Of counts by stack, root first, those that FAULTS has an answer for."""
    counts = collections.Counter()
    for frames, count in stacks.items():
        counts[frames[-3:]] += count
    return {frames: counts[frames] for frames in FAULTS}


@functools.cache
def _profile_class():
    if not PROFILE_PROTO.exists():
        pytest.skip("pprof's profile.proto (golang-github-google-pprof-dev) is not installed")
    pytest.importorskip("google.protobuf")
    from google.protobuf import descriptor_pb2, message_factory

    files = descriptor_pb2.FileDescriptorSet.FromString(run(
        "protoc", f"-I{PROFILE_PROTO.parent}", "-o/dev/stdout", PROFILE_PROTO).stdout)
    return message_factory.GetMessages(files.file)["perftools.profiles.Profile"]


class Profile:
    """A profile as Google's protobuf reads it by pprof's own definition, with its ids resolved."""

    def __init__(self, data):
        self.raw = raw = _profile_class().FromString(gzip.decompress(data))
        self.text = text = list(raw.string_table)
        functions, self.locations, mappings = (
            {item.id: item for item in items}
            for items in (raw.function, raw.location, raw.mapping))
        assert text[0] == "" and len(set(text)) == len(text)
        assert 0 not in {*functions, *self.locations, *mappings}
        assert {place.mapping_id for place in raw.location} <= {0, *mappings}

        self.units = {text[kind.type]: text[kind.unit] for kind in raw.sample_type}
        self.samples = []
        for sample in raw.sample:
            lines = [(text[functions[line.function_id].name],
                      text[functions[line.function_id].filename], line.line)
                     for place in sample.location_id for line in self.locations[place].line]
            self.samples.append({
                **dict(zip(self.units, sample.value, strict=True)),
                **{text[label.key]: text[label.str] for label in sample.label},
                "lines": lines, "stack": tuple(name for name, _, _ in reversed(lines)),
                "address": self.locations[sample.location_id[0]].address})

    def sums(self, value, by):
        sums = collections.Counter()
        for sample in self.samples:
            sums[sample.get(by)] += sample[value]
        return +sums


def browse(page, probe):
    """Opens `page` in Chromium without a network, and returns what the script `probe` returns.

    Nothing may reach the console, which is also where a refused request would be told.
    """
    probed = page.with_name("probed.html")
    probed.write_bytes(page.read_bytes() + f"""<script>
        const all = selector => [...document.querySelectorAll(selector)];
        const texts = selector => all(selector).map(element => element.textContent);
        document.body.dataset.probe = JSON.stringify(
          [(() => {{ {probe} }})(), performance.getEntriesByType('resource').length]);
        </script>""".encode())
    if not shutil.which("chromium-headless-shell"):
        pytest.skip("chromium-headless-shell is not installed")
    # Where there are no namespaces, the resolver's rule alone takes the network away.
    offline = ["unshare", "-rn"]
    if subprocess.run([*offline, "true"], capture_output=True).returncode:
        offline = []
    done = run(*offline, "chromium-headless-shell", "--no-sandbox", "--enable-logging=stderr",
               "--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1200,900",
               f"--user-data-dir={page.with_name('browser')}", "--dump-dom", probed.as_uri())
    assert b":CONSOLE" not in done.stderr, done.stderr
    result, requests = json.loads(html.unescape(
        re.search('<body data-probe="([^"]*)"', done.stdout.decode())[1]))
    assert requests == 0
    return result
