# SPDX-License-Identifier: MIT
"""What reports conclude and advise, on made-up samples."""
import json

import pytest

import subject
from reports import limits, report, text


def recording(records, **header):
    first, rest = subject.recording(records).split(b"\n", 1)
    return json.dumps({**json.loads(first), **header}).encode() + b"\n" + rest


def test_the_largest_part_is_a_function_before_it_is_a_line(tools):
    sites = [("other", 1)] * 4 + [("fill", 1)] * 2 + [("fill", 2)] * 3 + [("fill", 3)] * 2
    data = recording([subject.mapping(0x1000, 0x2000)] + [
        subject.sample(addr=0x1000, sym=name, line=f"/{name}.c:{line}") for name, line in sites])
    answer = report(tools, "data", input=data)
    assert answer["summary"].endswith("the largest part is from fill (fill.c:2).")
    assert [code["samples"] for code in answer["objects"][0]["code"]] == [3, 4, 2, 2]
    assert "fill (fill.c:2) 27%" in text(tools, "data", input=data)


def test_many_small_mappings_are_the_answer_together(tools):
    def summary(in_file):
        starts = range(0x100000, 0x200000, 0x10000)
        return report(tools, "data", "-n", "1", input=recording([
            subject.mapping(0x1000, 0x2000, "/table"),
            *(subject.mapping(start, start + 0x1000) for start in starts),
            *[subject.sample(addr=0x1000, sym="read")] * in_file,
            *(subject.sample(addr=start, sym="touch") for start in starts)]))["summary"]

    assert summary(4) == ("16 anonymous mappings together have 80.0% of made-up; the largest part "
                          "is from touch.")
    assert summary(8).startswith("table has 33.3%")


def test_the_inclusive_conclusion_is_the_innermost_costly_function(tools):
    stacks = ["a work run main _start"] * 4 + ["b work run main _start"] * 4 + ["main _start"] * 2
    data = recording(subject.sample(mode="kernel", sym=stack.split()[0], kernel_stack=stack.split())
                     for stack in stacks)
    for more in [], ["-n", "1"], ["--sort", "name"]:
        assert report(tools, "code", "--inclusive", *more, input=data)["summary"] == (
            "work has 80.0% of made-up, with all that it calls.")


def test_a_method_that_was_compiled_twice_is_one_row(tools, scratch):
    (scratch / "tmp").mkdir()
    (scratch / f"tmp/perf-{subject.PID}.map").write_text(
        "1000 10 int W.spin()\n1100 10 int W.fill()\n1200 10 int W.spin()\n")
    data = recording([subject.mapping(0x1000, 0x2000, prot="rwxp")] + [
        subject.sample(ip, stack=[hex(ip)]) for ip in (0x1000, 0x1100, 0x1200)])
    named = tools.dsctl("decode", "-", "--symbols", "--symfs", scratch, input=data).stdout
    for answer in (report(tools, "code", "--symfs", scratch, input=data),
                   report(tools, "code", input=named)):
        assert [(row["function"], row["samples"]) for row in answer["functions"]] == [
            ("int W.spin()", 2), ("int W.fill()", 1)]


@pytest.mark.parametrize("size, header, whole, advice", [
    (16384, {"access": "root"}, 0, "If they are deep, try --call-graph dwarf,64K;"),
    (16384, {"access": "user"}, 1, "If they are deep, try --call-graph dwarf,64K;"),
    (65528, {"access": "user"}, 1, "They are deeper than 64K, switch stacks"),
    (16384, {"access": "group"}, 0, "Only a session's owner gets callers. If it is yours"),
    (16384, {"history": {"asked_ns": 1, "held_ns": 1}}, 0, "A history holds no copies"),
])
def test_the_advice_on_cut_stacks_fits_their_cause(tools, size, header, whole, advice):
    samples = [subject.sample(stack=["0x1"], stack_cut=True)]
    samples += [subject.sample(stack=["0x1"])] * whole
    data = recording(samples, request={"call_graph": f"dwarf,{size}"}, **header)
    assert f"too little. {advice}" in limits(report(tools, "code", input=data))["stack-cut"]


@pytest.mark.parametrize("call_graph, more", [
    ("fp", ""), ("dwarf,16384", ", or --call-graph with fp or a smaller dwarf,SIZE")])
def test_the_advice_on_loss_names_stack_copies_and_no_file(tools, call_graph, more):
    data = recording([subject.sample(), {"type": "lost", "gen": 1, "stage": "client", "count": 1}],
                     request={"call_graph": call_graph})
    data = data.replace(b'"produced": 1', b'"produced": 2').replace(b'"client": 0', b'"client": 1')
    assert limits(report(tools, "code", input=data))["loss"].endswith(
        f"to a slow reader; try a longer period (-c){more}.")


def test_samples_without_an_ip_are_said_to_lack_it(tools):
    sample = subject.sample(addr=0x500)
    del sample["ip"]
    told = limits(report(tools, "data", input=recording([sample])))["unnamed"]
    assert told == ("The code of 1 of 1 samples (100%) has no name: 1 without the field ip."
                    "The data of 1 of 1 samples (100%) has no name: 1 outside every known mapping.")
