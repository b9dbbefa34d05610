# SPDX-License-Identifier: MIT
"""`dsctl export html`, in a real browser."""
import collections
import json
import random
import re

import exports
import perfdata
import reports

HOSTILE = "</script><!--<img src=x onerror=alert(1)>\u2028"
# Of each canvas, the pixels that were painted.
PAINTED = """all('canvas').map(canvas => canvas.getContext('2d')
    .getImageData(0, 0, canvas.width, canvas.height)
    .data.filter((value, i) => i % 4 == 3 && value).length)"""


def page(tools, scratch, *args, **options):
    tools.dsctl("export", "html", "-o", scratch / "page.html", *args, **options)
    return scratch / "page.html"


def page_data(path):
    return json.loads(re.search('type="application/json">([^<]*)</script>', path.read_text())[1])


def test_a_real_program_is_drawn_and_can_be_explored(tools, scratch):
    faults = exports.record_faults(tools, scratch / "perf.data", "<script>")
    seen = exports.browse(page(tools, scratch, faults), """
        const frame = name => all('.frame').find(frame => frame.textContent == name);
        const width = name => frame(name).getBoundingClientRect().width;
        const seen = {ratio: width('read_chunk') / width('append_word'), painted: %s,
                      bands: texts('#heat .name div'), note: texts('#latency-note')[0]};
        frame('claim_bucket').dispatchEvent(new MouseEvent('mousemove'));
        seen.tip = texts('#tip')[0];
        frame('sort_words').click();
        seen.zoomed = [texts('.frame').slice(-3),
                       width('merge_runs') / all('#flame')[0].offsetWidth];
        all('#search')[0].value = 'MERGE';
        all('#search')[0].dispatchEvent(new Event('input'));
        seen.found = texts('.found');
        return seen;""" % PAINTED)
    assert round(seen["ratio"], 1) == 4
    assert seen["tip"].startswith("claim_bucket\n4,096 samples, ")
    assert seen["zoomed"][0] == ["main", "sort_words", "merge_runs"] and seen["zoomed"][1] > 0.99
    assert seen["found"] == ["merge_runs"]
    assert "buckets" in seen["bands"] and len(seen["painted"]) >= 4 and all(seen["painted"])
    assert seen["note"].startswith("No sample has a latency")


def test_latencies_are_drawn_and_names_stay_text(tools, scratch):
    names = {"event": HOSTILE, "comm": "<script>", "pid": 1, "addr": "0x10"}
    fast = {**names, "sym": HOSTILE, "latency": 5, "mem": {"raw": hex(perfdata.L1)}}
    slow = {**names, "sym": "<script>", "latency": 255, "mem": {"raw": hex(perfdata.RAM)}}
    mapping = {"type": "map", "pid": 1, "start": "0x0", "end": "0x1000", "offset": "0x0",
               "path": "/" + HOSTILE}
    source = scratch / "<b>&.jsonl"
    source.write_bytes(exports.recording(
        mapping, *({**sample, "time": i + 1} for i, sample in enumerate([fast] * 9 + [slow])),
        {"event": "other", "sym": "elsewhere"}))

    seen = exports.browse(page(tools, scratch, source), """
        const share = () => all('.frame').findLast(frame => frame.style.bottom == '40px' &&
                                                   frame.textContent == '<script>').style.width;
        const choose = (id, index) => {
          all(id)[0].selectedIndex = index;
          all(id)[0].dispatchEvent(new Event('change'));
        };
        const seen = {frames: texts('.frame').sort(), title: texts('h1')[0], shares: [share()],
                      elements: [all('script').length, all('img, b').length], painted: %s,
                      levels: texts('#latency .name div'), band: all('#heat .name div')[0].title,
                      bins: all('.bin').map(bin => bin.offsetWidth > 0 && bin.offsetHeight > 0)};
        choose('#weight', 1);
        seen.shares.push(share());
        choose('#event', 1);
        seen.other = texts('.frame');
        return seen;""" % PAINTED)
    assert seen == {
        "frames": [HOSTILE, HOSTILE, "<script>", "<script>"], "title": "<b>&.jsonl",
        "shares": ["10%", "85%"], "elements": [3, 0], "painted": [10], "band": "/" + HOSTILE,
        "levels": ["L1", "9, mean 5", "RAM", "1, mean 255"], "bins": [True, True],
        "other": ["other", "[unknown]", "elsewhere"]}


def test_the_plots_weigh_by_period_and_the_limits_are_a_reports(tools, scratch):
    load = {"pid": 1, "tid": 1, "time": 1, "mem": {"raw": hex(perfdata.RAM)}}
    mapping = {"type": "map", "pid": 1, "start": "0x0", "end": "0x1000", "offset": "0x0",
               "prot": "rw-p", "path": "/file"}
    data = exports.recording(
        mapping, *[{**load, "period": 10, "addr": "0x5000", "latency": 100}] * 9,
        {**load, "period": 810, "addr": "0x10", "latency": 400, "sym": "busy"})
    seen = exports.browse(page(tools, scratch, input=data), """
        return {width: all('.frame').find(frame => frame.textContent == 'busy').style.width,
                bands: texts('#heat .name div'), levels: texts('#latency .name div'),
                bins: all('.bin').map(bin => parseInt(bin.style.height)),
                limits: texts('#limits li')};""")
    assert (seen["width"], seen["levels"], seen["bins"]) == (
        "90%", ["RAM", "10, mean 370"], [11, 100])
    assert seen["bands"][0] == "file" and seen["bands"][1].startswith("90.0%")
    told = [limit["text"] for limit in reports.report(tools, "data", input=data)["limits"]]
    assert seen["limits"] == told and sum("9 of 10 samples (10%)" in text for text in told) == 2


def test_a_page_without_samples_says_so(tools, scratch):
    empty = page(tools, scratch, input=exports.recording())
    assert "There are no samples." in exports.browse(empty, "return texts('.note');")


def test_the_plots_count_each_sample_in_its_place(tools, scratch):
    """The first file has enough samples for its grid to be widened, in both directions."""
    rng = random.Random(6)
    start = 1 << 40
    maps = [{"type": "map", "pid": 1, "start": hex(i << 32), "end": hex(i + 1 << 32),
             "offset": "0x0", "path": f"/{i}"} for i in range(13)]
    points = [(0, (1 << 31) + rng.randint(-i ** 2, i ** 2), start + rng.randint(-i, i) * i)
              for i in range(12000)]
    points += [(i, rng.randrange(4096), start + rng.randrange(1 << 30))
               for i in range(1, 13) for _ in range(140 - i)]
    latencies = [1 + rng.getrandbits(rng.randrange(1, 20)) for _ in points]
    data = page_data(page(tools, scratch, input=exports.recording(*maps, *(
        {"pid": 1, "addr": hex(file << 32 | offset), "time": time, "latency": latency}
        for (file, offset, time), latency in zip(points, latencies)))))

    width = data["heat"]["column_ns"]
    first = min(time for _, _, time in points) // width
    assert [band.get("name") for band in data["heat"]["bands"]] == [
        *(f"/{i}" for i in range(10)), None]
    for i, band in enumerate(data["heat"]["bands"]):
        low, step = int(band.get("start", "0"), 16), int(band.get("row_bytes", "ffff"), 16)
        assert {(row, column): count for row, pairs in enumerate(band["rows"])
                for column, count in zip(pairs[::2], pairs[1::2])} == collections.Counter(
            ((offset - low) // step, time // width - first)
            for file, offset, time in points if min(file, 10) == i)

    bins = data["latencies"][0]["bins"]
    assert sum(count for _, _, count in bins) == len(points)
    for low, below, count in bins:
        assert count == sum(low <= latency < below for latency in latencies)


def test_thin_frames_are_left_out_and_their_samples_stay(tools, scratch):
    flame = page_data(page(tools, scratch, input=exports.recording(
        {"sym": "rare"}, *[{"sym": "hot"}] * 20000)))["flame"]
    assert flame["hidden"] == 1 and "rare" not in flame["names"]
    assert [samples for _, _, samples, _ in flame["nodes"]] == [20001, 20001, 20000]


ROWS = "return all('#sharing tr').map(row => [...row.cells].map(cell => cell.textContent));"


def test_the_sharing_table_shows_hitm(tools, scratch):
    load = {"event": "mem-loads", "pid": 1, "comm": "<script>", "sym": "<b>",
            "mem": {"raw": hex(perfdata.HITM)}}
    path = page(tools, scratch, input=exports.recording(
        *[{**load, "tid": 1, "addr": "0x1000"}, {**load, "tid": 2, "addr": "0x1008"}] * 50,
        {"type": "lost", "gen": 1, "stage": "kernel", "count": 7}))
    head, line, *offsets = exports.browse(path, ROWS)
    assert head[2:] == ["verdict", "HitM", "loads", "threads", "code"]
    assert (line[0], line[2], line[3]) == ("0x1000", "false sharing", "100")
    assert [(row[0], *row[2:]) for row in offsets] == [
        ("+0", "false sharing", "50", "50", "<script> (1)", "<b>"),
        ("+8", "false sharing", "50", "50", "<script> (2)", "<b>")]
    limits = exports.browse(path, "return texts('#limits li').join(' ');")
    assert "from a model" in limits and "7 of 107 samples" in limits


def test_a_live_page_shows_sharing_by_breakpoints(daemon, scratch):
    daemon.dsctl("export", "html", "-o", scratch / "page.html", "-e", "mem:totals.words:w", "-e",
                 "mem:totals.lines:w", "-c", "1", "--", daemon.tools["wordcount"], "<script>")
    _, _, words, lines = exports.browse(scratch / "page.html", ROWS)
    assert words[1:4] == ["totals.words", "false sharing", "2,000"]
    assert lines[1:4] == ["totals.lines", "false sharing", "2,000"]
    assert lines[4].startswith("<script> (") and lines[5].startswith("count_lines at wordcount.c:")
