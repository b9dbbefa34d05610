# SPDX-License-Identifier: MIT
"""The HTTP endpoint: where it listens, and what its clients cannot do to the daemon."""
import contextlib
import os
import resource
import signal
import socket
import subprocess

import pytest

import live
import rig
from scraping import METRICS, Page, fetch, port_of, replay_section, write_mixture

GET = b"GET /metrics HTTP/1.1\r\nHost: x\r\n"
MOST_CONNECTIONS = 64


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(METRICS)


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=rig.TIMEOUT)


def exchange(port, request):
    """The reply, up to the daemon's close. It is empty if the connection was reset."""
    with connect(port) as client, client.makefile("rb") as reply:
        with contextlib.suppress(ConnectionError):
            client.sendall(request)
            return reply.read()
    return b""


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))


def reload(daemon, address):
    def outcomes():
        return daemon.log().count("reloaded") + daemon.log().count("stays in force")

    before = outcomes()
    daemon.configure(f"metrics = {address}\n")
    daemon.process.send_signal(signal.SIGHUP)
    rig.wait_for(lambda: outcomes() > before, "the reload")


def test_methods_and_paths(daemon):
    port = port_of(daemon)
    assert b"dsd_samples_total" in exchange(
        port, b"GET /metrics?x=1 HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    head = exchange(port, b"HEAD /metrics HTTP/1.1\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200") and head.endswith(b"\r\n\r\n")
    assert exchange(port, GET + b"\r\n" + GET + b"\r\n").count(b"HTTP/1.1 200") == 1
    for request, status in [(b"GET /<b> HTTP/1.1\r\n\r\n", 404), (b"\xff\0\r\n\r\n", 400),
                            (b"POST /metrics HTTP/1.1\r\nContent-Length: 0\r\n\r\n", 501),
                            (GET + b"X: " + b"x" * 17000 + b"\r\n\r\n", 400)]:
        reply = exchange(port, request)
        assert reply == b"" and len(request) > 16384 or b" %d " % status in reply[:20], request[:30]
        assert b"<b>" not in reply


def test_a_client_that_has_closed_its_half_gets_the_whole_page(start_daemon, scratch):
    path = write_mixture(scratch / "perf.data")
    daemon = start_daemon(METRICS + "".join(replay_section(f"s{i}", path) for i in range(8)))
    rig.wait_for(lambda: len(Page(daemon).text) > 65536, "a page of several writes")
    with connect(port_of(daemon)) as client, client.makefile("rb") as reply:
        with live.frozen(daemon):
            client.sendall(GET + b"Accept: application/openmetrics-text\r\n\r\n")
            client.shutdown(socket.SHUT_WR)
        assert reply.read().endswith(b"# EOF\n")


def test_idle_slow_and_oversized_requests_hold_nothing_up(daemon):
    port = port_of(daemon)
    pages = daemon.spawn("pages", "serve", bufsize=0)
    assert pages.stdout.readline()

    def stream_and_scrape_work():
        pages.stdin.write(b"1\n")
        address = int(pages.stdout.readline().split()[2], 0)
        while stream.read().get("addr") != hex(address):
            pass
        assert Page(daemon).sum("dsd_watchers") == 1

    with contextlib.ExitStack() as held:
        stream = held.enter_context(
            daemon.stream("session.record", pid=pages.pid, event="page-faults", period=1))
        stream_and_scrape_work()
        before = descriptors(daemon)
        idle = [held.enter_context(connect(port)) for _ in range(3 * MOST_CONNECTIONS)]
        stream_and_scrape_work()
        assert idle[0].recv(1) == b""
        assert descriptors(daemon) <= before + MOST_CONNECTIONS + 1

        slow = held.enter_context(connect(port))
        for part in (GET[:5], GET[5:]):
            slow.sendall(part)
            stream_and_scrape_work()

        for start in (b"GET /", GET + b"X: ", GET + b"\r\n",
                      GET + b"Content-Length: 999999999999\r\n\r\n",
                      GET + b"Transfer-Encoding: chunked\r\n\r\n"):
            with connect(port) as client, pytest.raises(ConnectionError):
                client.sendall(start)
                for _ in range(256):
                    client.sendall(b"1" * (1 << 20))
            stream_and_scrape_work()

        slow.sendall(b"\r\n")
        assert slow.recv(12) == b"HTTP/1.1 200"
    rig.wait_for(lambda: descriptors(daemon) < before, "the connections to go")


def test_it_serves_again_after_running_out_of_descriptors(daemon):
    pid = daemon.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with connect(port_of(daemon)) as client:
        client.sendall(GET + b"\r\n")
        client.settimeout(0.2)
        with pytest.raises(TimeoutError):
            client.recv(1)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        client.settimeout(rig.TIMEOUT)
        assert client.recv(12) == b"HTTP/1.1 200"
    assert "accept" not in daemon.log()


def test_a_port_that_is_taken(tools, scratch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        done = subprocess.run([tools["dsd"], "--config", "/dev/null", "--socket", scratch / "s",
                               "--metrics", address], capture_output=True, text=True,
                              timeout=rig.TIMEOUT)
    assert done.returncode == 1
    assert done.stderr == (f"dsd: cannot serve metrics on {address}: another program has that "
                           "port; set `metrics` or --metrics to another address, or to off\n")
    assert not (scratch / "s").exists()


def test_a_reload_moves_the_endpoint_or_changes_nothing(start_daemon):
    first, second = rig.free_port(), rig.free_port()
    daemon = start_daemon(f"metrics = 127.0.0.1:{first}\n")
    with socket.create_server(("127.0.0.1", second)), connect(first):
        reload(daemon, f"127.0.0.1:{second}")
        assert "another program has that port" in daemon.log()
        assert "dsd_config_last_reload_successful 0" in fetch(first)[1]

    reload(daemon, f"127.0.0.1:{second}")
    assert "dsd_config_last_reload_successful 1" in fetch(second)[1]
    with pytest.raises(ConnectionRefusedError):
        connect(first)

    # The same socket under another name.
    with connect(second):
        reload(daemon, f"[127.0.0.1]:{second}")
    assert "dsd_config_last_reload_successful 1" in fetch(second)[1]

    reload(daemon, "off")
    with pytest.raises(ConnectionRefusedError):
        connect(second)
