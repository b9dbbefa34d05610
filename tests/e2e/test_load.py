# SPDX-License-Identifier: MIT
"""A thousand rude connections and a user at every quota cost nobody else anything."""
import json
import os
import resource

import live
import pages
import rig

MIB = 2**20
CROWD = [rig.User(uid) for uid in range(64910, 64915)]
LIMITS = f"""\
max-connections = 200
max-sessions = 6
max-descriptors = {40 * os.cpu_count()}
max-ring-memory = {8 * os.cpu_count()}M
max-queue-memory = 16M
max-sample-rate = 60000
queue-size = 8M
"""


def request(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


def sockets(daemon):
    """Their links, and those of pipes, have no name."""
    return pages.holdings(daemon)[""]


def be_rude(connection, manner):
    connection.socket.setblocking(False)
    if manner == "half-written":
        connection.socket.send(b'{"jsonrpc":"2.0","id":1,"method":"' + b"x" * 100000)
    elif manner == "never reading":
        connection.socket.send((request("rpc.discover") + b"\n") * 60)
    return connection


def exhaust_quotas(daemon, user):
    """Returns its workload, its connections, and the keys that its refusals named."""
    workload, named = live.Faulter(daemon, user=user), set()
    threads = live.Faulter(daemon, *["thread"] * 24, user=user)

    def refused(method, **params):
        with daemon.connect(user) as connection:
            error = connection.request(method, **params).get("error")
        assert not error or error["data"]["reason"] == "quota", error
        named.update(word for word in (error["message"].split() if error else ())
                     if word.startswith("max-"))
        return error

    assert refused("session.start", name="big", pid=workload.pid, buffer="64M")
    assert refused("session.start", name="many", pid=threads.pid, buffer="64K")
    for i in range(7):
        refused("session.start", name=f"s{i}", pid=workload.pid, buffer="256K", keep=600)
    streams = []
    while not refused("session.status"):
        stream = daemon.connect(user)
        # This one is refused if the daemon has yet to see the last one close.
        if "result" in stream.request("session.watch", name=f"s{len(streams) % 6}",
                                      where=f"tid != {len(streams) % 10}"):
            streams.append(stream)
    return workload, streams, named


def test_a_crowd_starves_nobody_and_memory_stays_within_the_bound(start_daemon):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    daemon = start_daemon(LIMITS)
    honest = live.Faulter(daemon, user=rig.NOBODY)
    watcher = live.start(daemon, honest, user=rig.NOBODY)

    greedy, streams, named = exhaust_quotas(daemon, rig.OTHER)
    assert named == {"max-ring-memory", "max-descriptors", "max-connections", "max-sessions"}
    manners = ["silent", "half-written", "never reading"]
    crowd = [be_rude(daemon.connect(CROWD[i % 5]), manners[i % 3]) for i in range(1000)]

    touched = []

    def greedy_is_throttled():
        greedy("touch 10000")
        touched.extend(honest("touch 200"))  # under the quota, however quick a round is
        return any(status["unsampled_ns"]["throttled"] and status["lost"]["client"]
                   for status in daemon.call("session.status")["sessions"])

    rig.wait_for(greedy_is_throttled, "the quotas to bite")
    touched.extend(honest("touch 2000"))
    assert daemon.call("session.start", name="r", pid=honest.pid)["state"] == "running"
    records = live.stop(daemon, watcher, user=rig.NOBODY)
    assert sockets(daemon) > len(crowd) + len(streams)
    assert live.pages(records) == touched and not any(records[-1]["lost"].values())

    # docs/security.md: the daemon, rings, queues with their reserve, and each connection.
    rings = (8 + 2 * 5) * os.cpu_count() * MIB
    bound = 16 * MIB + rings + 2 * 16 * MIB + (len(crowd) + len(streams)) * 256 * 1024
    print(f"peak {pages.resident(daemon) / MIB:.0f} MiB, bound {bound / MIB:.0f} MiB")
    assert pages.is_sanitized(daemon) or pages.resident(daemon) < bound

    for connection in crowd + streams:
        connection.close()
    rig.wait_for(lambda: sockets(daemon) < 10, "the connections to go")
