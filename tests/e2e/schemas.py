# SPDX-License-Identifier: MIT
"""Holds real records and replies to the published schemas, by an independent validator.

The published schemas let unknown members pass, as readers must. Here they fail, so that nothing
is sent that is not described.
"""
import functools
import json
import pathlib

import jsonschema

FOLDER = pathlib.Path(__file__).resolve().parents[2] / "proto" / "schema"
RECORD = json.loads((FOLDER / "record.schema.json").read_text())
OPENRPC = json.loads((FOLDER / "openrpc.json").read_text())
METHODS = {method["name"]: method for method in OPENRPC["methods"]}
ALIKE_MAX = 20


def resolved(node, root):
    """A copy of `node` with each $ref replaced by its target."""
    if isinstance(node, list):
        return [resolved(item, root) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return resolved(functools.reduce(dict.__getitem__, node["$ref"].split("/")[1:], root), root)
    return {key: resolved(value, root) for key, value in node.items()}


def closed(node):
    """A copy of a schema in which an object may have only the members that are listed."""
    if isinstance(node, list):
        return [closed(item) for item in node]
    if not isinstance(node, dict):
        return node
    copy = {key: closed(value) for key, value in node.items()}
    if node.get("type") == "object" and {"properties", "patternProperties"} & node.keys():
        copy.setdefault("additionalProperties", False)
    return copy


def _validator(schema, root):
    return jsonschema.Draft202012Validator(closed(resolved(schema, root)))


def _check(validator, value, what):
    if error := jsonschema.exceptions.best_match(validator.iter_errors(value)):
        raise AssertionError(f"{what}: {error.json_path}: {error.message}\n"
                             f"{json.dumps(value):.2000}")


@functools.cache
def _record_validator(kind):
    for case in RECORD["allOf"]:
        if jsonschema.Draft202012Validator(case["if"]).is_valid({"type": kind}):
            return _validator(case["then"], RECORD)
    raise AssertionError(f"record.schema.json has no type {kind!r}")


@functools.cache
def _reply_validator(method, member):
    body = ({"$ref": "#/components/schemas/error"} if member == "error"
            else METHODS[method]["result"]["schema"])
    properties = {"jsonrpc": {"const": "2.0"}, "id": {"type": ["string", "number", "null"]},
                  member: body}
    return _validator({"type": "object", "required": list(properties), "properties": properties},
                      OPENRPC)


def check_record(record):
    _check(_record_validator(record["type"]), record, "record.schema.json")


def check_records(records):
    """Checks a stream, and returns it. Of samples that are alike, the first few stand for all."""
    seen = {}
    for record in records:
        if record["type"] in ("sample", "branch"):
            shape = (record["type"], *record, record.get("mode"), record.get("mem", {}).get("raw"))
            seen[shape] = seen.get(shape, 0) + 1
            if seen[shape] > ALIKE_MAX:
                continue
        check_record(record)
    return records


def check_reply(method, reply):
    """Checks a whole reply, with a result or an error, and returns it."""
    validator = _reply_validator(method, "error" if "error" in reply else "result")
    _check(validator, reply, f"openrpc.json, {method}")
    return reply


def check_result(method, result):
    return check_reply(method, {"jsonrpc": "2.0", "id": 1, "result": result})["result"]


def check_params(method, params):
    """Checks parameters that the daemon has accepted."""
    listed = resolved(METHODS[method]["params"], OPENRPC)
    schema = {"type": "object", "properties": {item["name"]: item["schema"] for item in listed},
              "required": [item["name"] for item in listed if item.get("required")]}
    _check(_validator(schema, OPENRPC), params, f"openrpc.json, parameters of {method}")
