import signal

import pytest
from servers import PATIENCE, Proxy, eventually, until

import quorate
from quorate import CustomEvent, KeyDeleted, KeyPut, Left, Resumed, Suspended, Synced


@pytest.mark.parametrize("victim", ["master", "follower"])
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM], ids=lambda fault: fault.name)
def test_a_member_outlives_its_router(servers, join, key, victim, fault):
    master = servers.master()
    router = master if victim == "master" else min(set(servers.addresses) - {master})
    client = join(servers.addresses[router], name="mover")
    events, watch, mirror, guard = client.events(), client.watch(key), client.mirror(key), client.lock(key)
    client.report({"queue": 1})
    lease = client.lease

    # A put that was applied twice would fail its condition.
    puts = [client.put.future(f"{key}{n}", "x", if_revision=0) for n in range(300)]
    puts[0].result()
    servers.signal(router, fault)
    puts += [client.put.future(f"{key}{n}", "x", if_revision=0) for n in range(300, 400)]
    revisions = sorted(put.result() for put in puts)

    assert client.status().server.name != router
    assert len(mirror) == 400
    until(watch, Synced)
    assert [watch.get(PATIENCE).revision for _ in puts] == revisions
    assert (client.lease, guard.is_held()) == (lease, True)
    eventually(lambda: client.reports().get(client.id) == {"queue": 1})
    client.send(key, "")
    assert not [e for e in until(events, CustomEvent) if isinstance(e, Left) and e.member.profile.id == client.id]


def test_a_lost_answer_is_exactly_once_for_a_member_and_unknown_for_a_caller(servers, join, connect, client, key):
    watch = client.watch(key)
    until(watch, Synced)
    proxies = [Proxy(servers.addresses["a"]), Proxy(servers.addresses["a"])]
    member, caller = join(proxies[0].address), connect(proxies[1].address)
    proxies[0].muted = True
    assert member.put(key + "member", "x", if_revision=0) == watch.get(PATIENCE).revision
    proxies[1].muted = True
    with pytest.raises(quorate.OutcomeUnknown):
        caller.put(key + "caller", "x")
    caller.put(key + "moved", "x")
    assert [until(watch, KeyPut)[0].key for _ in range(2)] == [key + "caller", key + "moved"]


def test_without_a_quorum_a_member_is_suspended_and_then_resumes(servers, join, key):
    client = join(servers.addresses["a"], lease=3)
    events, guard = client.events(), client.lock(key)
    client.put(key, "kept", lease=client.lease)
    servers.signal("b", signal.SIGKILL)
    servers.signal("c", signal.SIGKILL)
    until(events, Suspended)
    assert not client.is_valid()
    assert guard.lost.done()
    assert client.status().master is None
    assert client.get(key, local=True).value == b"kept"
    with pytest.raises(quorate.Unavailable, match="no master"):
        client.put(key, "never", timeout=0.3)

    servers.start("b")
    until(events, Resumed)
    assert client.get(key).value == b"kept"
    assert not guard.is_held()


def test_a_full_watch_resumes_once_it_is_read(servers, join, key):
    router = min(set(servers.addresses) - {servers.master()})
    client = join(servers.addresses[router])
    watch = client.watch(key)
    client.put(key, bytes(1 << 20))
    servers.signal(router, signal.SIGKILL)
    client.delete(key)
    assert [type(event) for event in until(watch, KeyDeleted)] == [Synced, KeyPut, KeyDeleted]
