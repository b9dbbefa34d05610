# SPDX-License-Identifier: MIT
"""`dsctl report types`, the orders that it proposes, and types in the other reports and exports."""
import json
import random
import re

import pytest

import exports
import perfdata as pd
import reports
import subject
from typed import HEAP, Structs

STRUCTS = {
    "order": ["long id", "char name[60]", "double price", "char note[56]", "int quantity"],
    "holes": [f"{kind} {letter}{i}" for i in range(5) for kind, letter in (("char", "c"),
                                                                           ("long", "l"))],
    "good": ["long a", "long b", "char rest[100]"],
    "queue": ["long head", "char gap[120]", "long tail"],
    "stats": ["long limit", "long rx", "long tx"],
    "slot": ["long count"],
    "flags": ["char kind", "unsigned a : 3", "unsigned b : 7", "void *next", "long items[]"],
}


@pytest.fixture(scope="module")
def structs(tmp_path_factory):
    return Structs(tmp_path_factory.mktemp("structs"), STRUCTS)


@pytest.fixture(scope="module")
def orders(structs):
    return structs.recording(structs.samples("order_price", HEAP + 72, 60, latency=200),
                             structs.samples("order_id", HEAP, 30),
                             structs.samples("order_quantity", HEAP + 136, 10, period=3),
                             structs.samples("main", HEAP + 512, 20, latency=50))


def contended(structs, *users):
    """Each user is a function and an offset, which a thread of its own keeps writing."""
    return structs.recording(*(structs.samples(function, HEAP + offset, 40, source, thread)
                               for thread, (function, offset) in enumerate(users)
                               for source in (pd.HITM, pd.STORE_MISS)))


def first_row(tools, recording):
    return reports.report(tools, "types", "-", input=recording)["types"][0]


def test_types_and_members_are_ranked_by_their_cost(tools, orders):
    answer = reports.report(tools, "types", "-", input=orders)
    row, = answer["types"]
    assert (row["data_type"], row["size"], row["samples"], row["estimate"]) == (
        "struct order", 144, 100, 120)
    assert row["latency_share"] == pytest.approx(18000 / 19000, abs=1e-5)
    assert [(each["member"], each["offset"], each["size"], each["estimate"])
            for each in row["members"]] == [("price", 72, 8, 60), ("id", 0, 8, 30),
                                            ("quantity", 136, 4, 30)]
    assert answer["summary"].startswith(
        "struct order has 94.7% of the latency of made-up; 67% of that is its member price, most "
        "of all in order_price (structs.c:")
    assert ("20 of 120 samples have no type: 20 where the code's DWARF does not tell (main)"
            in reports.limits(answer)["unnamed"])


def test_details_draw_the_layout_and_the_order(tools, orders):
    shown = reports.text(tools, "types", "-", "--details", input=orders)
    for pattern in (r"63\.2% +\.price", r"\n +0 +0 +8 +id +long int .* ###\n",
                    r"\n +0-1 +8 +60 +name +char\[60\]\n", r"\n +1 +68 +4 +\(hole\)\n",
                    r"\n +72 +8 +price +double .* #{12}\n",
                    "This order, of 136 bytes, puts the hot members in 1 cache line instead of 3"):
        assert re.search(pattern, shown), shown


@pytest.mark.parametrize("name, member", [("order", "id"), ("holes", "l0"), ("flags", "next")])
def test_the_layout_is_paholes(tools, structs, name, member):
    recording = structs.recording(structs.samples(f"{name}_{member}", HEAP, 1))
    layout = first_row(tools, recording)["layout"]
    # With -C, pahole 1.30 exits with 1.
    every = subject.run("pahole", structs.program.path)
    text = re.search(rf"(?ms)^struct {name} {{.*?^}}", every)[0]
    theirs = re.findall(r"(\w+)(?:\[\d*\])?; +/\* +(\d+) +(\d+) \*/", text)
    assert [(part["member"], str(part["offset"]), str(part["size"])) for part in layout
            if "," not in part.get("member", ",")] == theirs
    holes = sum(part["size"] for part in layout if part.get("hole"))
    assert holes == sum(map(int, re.findall(r"(?:sum holes|/\* padding): (\d+)", text))) + sum(
        int(bits) // 8 for bits in re.findall(r"sum bit holes: (\d+)", text))


def test_the_dimensions_of_an_array_are_in_the_order_of_the_source(tools, scratch):
    grid = Structs(scratch, {"grid": ["long width", "short cells[2][3][4]"]})
    layout = first_row(tools, grid.recording(grid.samples("grid_width", HEAP, 1)))["layout"]
    assert layout[1]["type"].endswith("[2][3][4]")


def test_holes_are_closed_if_that_saves_a_line(tools, structs):
    proposal = first_row(tools, structs.recording(structs.samples("holes_l0", HEAP, 1)))["proposal"]
    assert (proposal["size"], proposal["gain"]) == (48, "takes 1 cache line instead of 2")


def test_nothing_is_proposed_without_a_gain_or_without_evidence(tools, structs):
    assert "proposal" not in first_row(tools, structs.recording(
        structs.samples("good_a", HEAP, 50), structs.samples("good_b", HEAP + 8, 50)))
    few = [structs.samples(f"order_{member}", HEAP, 3) for member in ("id", "quantity")]
    assert "proposal" not in first_row(tools, structs.recording(*few))
    faults = [subject.sample(structs.program.at(f"order_{member}"), HEAP, event="made-up")
              for member in ("id", "quantity") * 50]
    assert "proposal" not in first_row(tools, structs.recording(faults))


@pytest.mark.parametrize("thread, source, proposed", [(0, pd.RAM, True), (1, pd.RAM, False),
                                                      (0, pd.HITM, False)])
def test_members_that_threads_keep_apart_stay_apart(tools, structs, thread, source, proposed):
    row = first_row(tools, structs.recording(
        structs.samples("queue_head", HEAP, 50),
        structs.samples("queue_tail", HEAP + 128, 50, source, thread)))
    assert ("proposal" in row) == proposed


def test_false_sharing_is_named_and_ended(tools, structs):
    recording = contended(structs, ("stats_rx", 8), ("stats_tx", 16))
    sharing = reports.report(tools, "sharing", "-", input=recording)
    assert "False sharing of struct stats.rx and struct stats.tx:" in sharing["summary"]
    shown = reports.text(tools, "sharing", "-", input=recording)
    assert "struct stats.tx" in shown.split("LINE")[1]

    proposal = first_row(tools, recording)["proposal"]
    assert proposal["gain"] == "ends the false sharing of rx and tx"
    assert [(part["member"], part["offset"], part.get("align")) for part in proposal["order"]] == [
        ("rx", 0, None), ("limit", 8, None), ("tx", 64, 64)]


def test_true_sharing_gets_no_order_and_neighbours_get_padding(tools, structs):
    assert "proposal" not in first_row(tools, contended(structs, ("stats_rx", 8), ("stats_rx", 8)))
    neighbours = contended(structs, ("slot_count", 0), ("slot_count", 8))
    proposal = first_row(tools, neighbours)["proposal"]
    assert (proposal["size"], proposal["order"][0]["align"]) == (64, 64)


def test_two_halves_of_one_member_are_one_datum(tools, structs):
    recording = contended(structs, ("stats_rx", 8), ("stats_rx", 12))
    assert reports.report(tools, "sharing", "-", input=recording)["lines"][0]["verdict"] == (
        "true sharing")


def test_a_base_class_stays_first_and_lends_its_padding(tools, scratch):
    members = ["int small", "char cold[100]", "long hot"]
    built = Structs(scratch, {"derived : base": members}, compiler="g++",
                    prelude="struct base { base(); long first; int second; };\n")
    row = first_row(tools, built.recording(built.samples("derived_small", HEAP, 50),
                                           built.samples("derived_hot", HEAP, 40)))
    assert [(each["member"], each["offset"]) for each in row["members"]] == [
        ("small", 12), ("hot", 120)]
    assert [(part["member"], part["offset"]) for part in row["proposal"]["order"]] == [
        ("(base)", 0), ("small", 12), ("hot", 16), ("cold", 24)]


def test_the_compiler_lays_proposed_orders_out_as_promised(tools, scratch):
    rng = random.Random(15)
    kinds = ["char {}", "short {}", "int {}", "long {}", "char {}[29]", "int {}[11]", "long {}[5]",
             "alignas(32) long {}"]
    random_structs = {f"s{n}": {f"m{i}": rng.choice(kinds).format(f"m{i}") for i in range(14)}
                      | {"last": "long last"} for n in range(30)}
    built = Structs(scratch, {name: list(each.values()) for name, each in random_structs.items()})
    recording = built.recording(*(
        built.samples(function, HEAP, 25, thread=rng.random() < 0.1)
        for function in built.program.symbols if re.fullmatch(r"s\d+_\w+", function)
        and (function.endswith("last") or rng.random() < 0.5)))
    rows = [row for row in reports.report(tools, "types", "-", input=recording)["types"]
            if "proposal" in row]
    assert len(rows) >= 15

    source = "#include <stdalign.h>\n#include <stddef.h>\n"
    for row in rows:
        name, proposal = row["data_type"], row["proposal"]
        members = random_structs[name.split()[1]]
        assert sorted(part["member"] for part in proposal["order"]) == sorted(members)
        assert proposal["hot_lines"] <= row["hot_lines"]
        source += name + " {" + "".join("alignas(64) " * ("align" in part) + members[part["member"]]
                                        + "; " for part in proposal["order"]) + "};\n"
        source += f'_Static_assert(sizeof({name}) == {proposal["size"]}, "");\n'
        source += "".join(f'_Static_assert(offsetof({name}, {part["member"]}) == {part["offset"]}, '
                          '"");\n' for part in proposal["order"])
    subject.run("gcc", "-fsyntax-only", "-xc", "-", input=source.encode())


def test_the_summary_leaves_out_a_member_that_is_little_of_its_object(tools, structs):
    data = reports.report(tools, "data", "-", input=structs.recording(
        structs.samples("order_price", HEAP + 72, 2), structs.samples("main", HEAP + 512, 98)))
    assert data["objects"][0]["types"][0]["member"] == "price" and "price" not in data["summary"]


def test_data_and_pages_name_types(tools, orders):
    data = reports.report(tools, "data", "-", input=orders)
    assert [(each["data_type"], each["member"], each["samples"])
            for each in data["objects"][0]["types"]] == [
        ("struct order", "price", 60), ("struct order", "id", 30), ("struct order", "quantity", 10)]
    assert "63% of that is struct order.price" in data["summary"]
    shown = reports.text(tools, "data", "-", input=orders.replace(b', "period": 3', b""))
    assert re.search(r"\n *50\.0% +60 +70\.6% +struct order\.price +order_price", shown), shown

    page, = reports.report(tools, "pages", "-", input=orders)["pages"]
    assert [(each["data_type"], each["samples"]) for each in page["types"]] == [
        ("struct order", 100)]
    assert "struct order" in reports.text(tools, "pages", "-", input=orders)


def test_where_top_and_diff(tools, scratch, structs, orders):
    where = 'data_type == "struct order" and member ~ "p*"'
    assert reports.report(tools, "code", "-", "--where", where, input=orders)["samples"] == 60
    top = json.loads(tools.dsctl("top", "-", "--view", "types", "--json", input=orders).stdout
                     .splitlines()[-1])
    assert top["types"][0]["data_type"] == "struct order"

    (scratch / "before").write_bytes(orders)
    (scratch / "after").write_bytes(structs.recording(structs.samples("order_id", HEAP, 30)))
    assert "struct order.price" in tools.dsctl("diff", "types", scratch / "before",
                                               scratch / "after").stdout.decode()


def test_pprof_has_labels(tools, orders):
    profile = exports.Profile(tools.dsctl("export", "pprof", "-", "-o", "-", input=orders).stdout)
    assert profile.sums("samples", "data_type") == {"struct order": 100, None: 20}
    assert profile.sums("samples", "member") == {"price": 60, "id": 30, "quantity": 10, None: 20}


def test_the_page_draws_the_layout_and_the_order(tools, scratch, structs):
    tools.dsctl("export", "html", "-", "-o", scratch / "page.html",
                input=contended(structs, ("stats_rx", 8), ("stats_tx", 16)))
    seen = exports.browse(scratch / "page.html", """
        return {summary: texts('#types summary'), advice: texts('#types .alarm'),
                members: texts('#types td:nth-child(4)'), shared: texts('#sharing .offset'),
                bars: all('#types .heat div').map(bar => bar.offsetWidth > 0)};""")
    assert seen["summary"] == ["100.0% of made-up: struct stats, 24 B"]
    assert seen["members"] == ["limit", "rx", "tx", "rx", "limit", "tx"]
    assert seen["bars"][:3] == [False, True, True]
    assert seen["advice"] == ["This order, of 128 bytes, ends the false sharing of rx and tx."]
    assert "struct stats.rx" in seen["shared"][0]
