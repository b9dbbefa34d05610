# SPDX-License-Identifier: MIT
"""`meson install` into a prefix, from a clone and from a release archive, of the last commit."""
import os
import re
import shutil
import subprocess

import pytest

import rig


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, timeout=1000, **options)
    assert done.returncode == 0, (done.stdout[-4000:] + done.stderr[-4000:]).decode()
    return done.stdout


def clone(folder):
    if not (rig.SOURCE / ".git").exists():
        pytest.skip("this is no git checkout")
    # The suite may run as root in another user's checkout.
    (folder / "gitconfig").write_text("[safe]\ndirectory = *\n")
    run("git", "clone", "-q", rig.SOURCE, folder / "clone",
        env={**os.environ, "GIT_CONFIG_GLOBAL": str(folder / "gitconfig")})
    return folder / "clone"


def dist(folder):
    source = clone(folder)
    run("meson", "setup", "build", "-Dtests=false", cwd=source)
    run("meson", "dist", "-C", "build", "--no-tests", "--formats", "gztar", cwd=source)
    run("tar", "-xf", *(source / "build/meson-dist").glob("*.tar.gz"), cwd=folder)
    shutil.rmtree(source)
    return next(folder.glob("dsd-*"))


def links(page):
    text = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    return [link for link in re.findall(r"\]\(([^) ]+)\)", re.sub(r"`[^`]*`", "", text))
            if not re.match(r"\w+:", link)]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}


def check_manual(folder, top):
    """The index names every page, and every link leads to a file under `top` and its heading."""
    pages = {page.name for page in folder.glob("*.md")} - {"README.md", "CHANGELOG.md"}
    indexed = {link.partition("#")[0] for link in links(folder / "README.md")}
    assert len(pages) > 10 and pages - indexed == set()
    dead = []
    for page in folder.glob("*.md"):
        for link in links(page):
            name, _, anchor = link.partition("#")
            target = (folder / name if name else page).resolve()
            if not (target.is_relative_to(top.resolve()) and target.exists()
                    and (not anchor or anchor in anchors(target))):
                dead.append(f"{page.name}: {link}")
    assert dead == []


def test_the_manual_has_an_index_and_no_dead_link():
    check_manual(rig.SOURCE / "docs", rig.SOURCE)
    check_manual(rig.BUILD / "man/dsd", rig.BUILD / "man/dsd")


@pytest.mark.parametrize("fetch", [clone, dist])
def test_an_install_works_without_its_source(fetch, tools, scratch):
    if reason := rig.cannot_sample():
        pytest.skip(reason)
    source, prefix = fetch(scratch), scratch / "prefix"
    run("meson", "setup", "build", f"--prefix={prefix}", "--libdir=lib", "--buildtype=plain",
        "-Dtests=false", cwd=source)
    run("meson", "install", "-C", "build", cwd=source)
    installed = re.findall(r"(?m)^/.*", (source / "build/meson-logs/install-log.txt").read_text())
    assert installed and all(f"{path}/".startswith(f"{prefix}/") for path in installed)
    shutil.copy(source / "examples/watch.c", scratch)
    run("cc", "-O2", "-g", "-pthread", source / "examples/orders.c", "-o", scratch / "orders")
    shutil.rmtree(source)

    check_manual(prefix / "share/doc/dsd", prefix / "share/doc/dsd")
    unit = (prefix / "lib/systemd/system/dsd.service").read_text()
    assert f"ExecStart={prefix}/bin/dsd\n" in unit
    assert os.access(prefix / "libexec/dsd/dsd-kmod", os.X_OK)
    run(prefix / "bin/dsd", "--check-config", "--config", prefix / "share/dsd/dsd.conf")
    env = {**os.environ, "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
           "LD_LIBRARY_PATH": f"{prefix}/lib", "DSD_SOCKET": f"{scratch}/d/sock"}
    run("sh", "-c", "cc watch.c $(pkg-config --cflags --libs libdsd) -o watch",
        cwd=scratch, env=env)

    recording = scratch / "faults.jsonl"
    config = f"[session again]\nsource = replay\nfile = {recording}\n"
    daemon = rig.Daemon(rig.Tools(prefix / "bin"), scratch / "d")
    try:
        daemon.dsctl("record", "-e", "page-faults", "-c", "1", "-o", recording, "--",
                     tools["pages"], "spread", "1", "0", "100")
        delivered = rig.check_balance(rig.parse(recording.read_bytes()))["delivered"]
        assert delivered >= 100
        assert b"<html" in run(prefix / "bin/dsctl", "export", "html", recording, "-o", "-")
        sites = daemon.dsctl("record", "-e", "page-faults", "-c", "1", "--heap", "--", "sh", "-c",
                             "echo $LD_PRELOAD")
        assert f"{prefix}/lib/dsd/libdsd-heap.so\n".encode() in sites.stderr
        assert b'"site":' in sites.stdout
        # With MALLOC_PERTURB_, calloc() itself would take the faults.
        orders = ("-e", "page-faults", "--", "env", "-u", "MALLOC_PERTURB_", scratch / "orders")
        data = daemon.dsctl("report", "data", "--heap", *orders).stdout
        assert re.search(rb"struct order.*orders\.c:\d+|orders\.c:\d+.*struct order", data), data
        stacks = daemon.dsctl("export", "folded", "-o", "-", "-g", *orders).stdout
        assert re.search(rb"_start;.*;main[; ]", stacks), stacks

        daemon.stop()
        daemon.configure(config)
        daemon.start()
        assert run(scratch / "watch", "again", env=env).count(b"0x") == delivered
    finally:
        daemon.close()
