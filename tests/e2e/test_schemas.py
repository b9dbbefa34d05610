# SPDX-License-Identifier: MIT
"""The published schemas agree with the tables in the code, with the docs and with each other."""
import json
import re
import subprocess
import types

import jsonschema
import pytest

import rig
import schemas

DEFS = schemas.RECORD["$defs"]
FIELDS = DEFS["sample"]["properties"]
COMPONENTS = schemas.OPENRPC["components"]["schemas"]


@pytest.fixture(scope="module")
def facts(tools):
    tables, sample, document = rig.parse(subprocess.check_output([tools["schema_facts"]]))
    return types.SimpleNamespace(**tables, sample=sample, document=document)


def params(method):
    return [item["name"] for item in schemas.resolved(schemas.METHODS[method]["params"],
                                                      schemas.OPENRPC)]


def test_every_schema_is_a_schema():
    jsonschema.Draft202012Validator.check_schema(schemas.RECORD)
    for method in schemas.resolved(schemas.OPENRPC["methods"], schemas.OPENRPC):
        for item in (*method["params"], method["result"]):
            jsonschema.Draft7Validator.check_schema(item["schema"])


def test_sample_fields_equal_the_field_table(facts):
    described = [(name, field["description"]) for name, field in FIELDS.items() if name != "type"]
    assert described == list(facts.fields.items())
    assert list(facts.sample) == list(FIELDS)
    for name in ("mem", "tsx"):
        assert facts.sample[name].keys() == FIELDS[name]["properties"].keys()
    schemas.check_record(facts.sample)


def test_words_equal_those_of_the_code(facts):
    assert set(DEFS["task"]["properties"]["change"]["enum"]) == set(facts.task_change_names)
    assert set(DEFS["lost"]["properties"]["stage"]["enum"]) == set(facts.stage_names)
    assert set(FIELDS["mode"]["enum"]) == set(facts.mode_names)
    for name in ("op", "level", "hops", "region", "snoop", "tlb", "blocked"):
        assert set(FIELDS["mem"]["properties"][name]["enum"]) == set(
            getattr(facts, f"mem_{name}_names"))
    reason = COMPONENTS["error"]["properties"]["data"]["properties"]["reason"]
    assert set(reason["enum"]) == set(facts.reasons)
    for kind in facts.record_type_names:
        assert not jsonschema.Draft202012Validator(schemas.RECORD).is_valid(
            {"type": kind, "gen": "one"})


def test_parameters_equal_the_option_table(facts):
    options = [name.replace("-", "_") for name in facts.options]
    assert list(DEFS["spec"]["properties"]) == options
    for method in ("session.record", "session.start", "session.set"):
        assert set(options) <= set(params(method))


def test_the_built_in_document_is_the_file(facts):
    assert facts.document == schemas.OPENRPC


def test_both_documents_define_a_name_alike():
    shared = DEFS.keys() & COMPONENTS.keys()
    assert {"spec", "events"} <= shared
    for name in shared:
        assert json.dumps(DEFS[name]) == json.dumps(COMPONENTS[name]).replace(
            "#/components/schemas/", "#/$defs/")


def test_the_docs_name_every_method_and_parameter():
    words = set(re.findall(r"`([\w.]+)`", (rig.SOURCE / "docs" / "protocol.md").read_text()))
    assert {word for word in words if re.fullmatch(r"(session|daemon|rpc)\.\w+", word)} == set(
        schemas.METHODS)
    for method in schemas.METHODS:
        assert set(params(method)) <= words


@pytest.mark.parametrize("record", [
    {"type": "novel"},
    {"type": "sample", "novel": 1},
    {"type": "sample", "mem": {"raw": "0x1", "novel": 1}},
    {"type": "sample", "regs": {"r16": "0x1"}},
    {"type": "config", "gen": 1, "events": [{"name": "bts", "novel": 1}]},
])
def test_the_unknown_passes_for_readers_and_fails_here(record):
    jsonschema.validate(record, schemas.RECORD)
    with pytest.raises(AssertionError, match="novel|r16"):
        schemas.check_records([record])


@pytest.mark.parametrize("record", [
    {"type": "sample", "ip": 4096},
    {"type": "branch", "to": "0xAB"},
    {"type": "lost", "gen": 1, "stage": "kernel"},
    {"type": "lost", "gen": 1, "stage": "kernel", "count": 1, "possible": True},
    {"type": "task", "change": "fork", "pid": 2, "tid": 2},
])
def test_a_wrong_record_fails_for_everyone(record):
    assert not jsonschema.Draft202012Validator(schemas.RECORD).is_valid(record)
    with pytest.raises(AssertionError):
        schemas.check_record(record)


def test_replies_and_parameters_are_checked_strictly():
    result = {"session": "memory", "stream": 1}
    error = {"code": -32000, "message": "taken", "data": {"reason": "exists"}}
    schemas.check_result("session.watch", result)
    schemas.check_reply("session.start", {"jsonrpc": "2.0", "id": None, "error": error})
    schemas.check_params("session.watch", {"name": "memory", "last": "10s"})
    with pytest.raises(AssertionError, match="novel"):
        schemas.check_result("session.watch", {**result, "novel": 1})
    with pytest.raises(AssertionError, match="'name' is a required"):
        schemas.check_params("session.watch", {})
