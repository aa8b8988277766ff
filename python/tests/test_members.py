import signal
import subprocess
import sys

import pytest
from servers import PATIENCE, eventually, until

import quorate
from quorate import CustomEvent, Described, Expired, Joined, Left, NewMaster, Unreachable


def test_membership_and_custom_events_have_one_order(client, join):
    events = client.events()
    present = {event.member.profile.name for event in until(events, NewMaster) if isinstance(event, Joined)}
    assert present >= {"a", "b", "c", "tester"}
    with join(name="other", attributes={"zone": "x", "old": "1"}, ready=False) as other:
        other.describe({"zone": "y", "old": None}, ready=True)
        assert [member.profile.id for member in other.members({"zone": "y"})] == [other.id]
        other.send("topic", "hello")
    seen = [e for e in until(events, Left, "other") if isinstance(e, CustomEvent) or e.member.profile.id == other.id]
    assert [type(event) for event in seen] == [Joined, Described, CustomEvent, Left]
    assert (seen[1].member.profile.attributes, seen[1].member.profile.ready) == ({"zone": "y"}, True)
    assert seen[2] == CustomEvent("topic", b"hello", "other")


def test_gauges(client, connect):
    client.report({"queue": 1.5})
    assert connect().reports()[client.id] == {"queue": 1.5}


def test_a_refused_join_gives_its_reason(join):
    with pytest.raises(quorate.Refused) as refused:
        join(name="n" * 300)
    assert refused.value.reason is quorate.Reason.TOO_LARGE


def test_an_expired_member_joins_again_as_it_was(client, join, key):
    member = join(name="revoked", lease=2)
    member.describe({"zone": key})
    member.report({"queue": 2})
    events, guard, lease = member.events(), member.lock(key), member.lease
    member.put(key, "x", lease=lease)
    client.revoke(lease)
    until(events, Expired)
    assert guard.lost.done()
    assert not guard.is_held()
    member.put(key + "later", "x")
    assert member.lease > lease
    assert member.get(key) is None
    assert [found.lease for found in member.members({"zone": key})] == [member.lease]
    eventually(lambda: client.reports().get(member.id) == {"queue": 2})


FROZEN_HOLDER = """
import os, signal, sys, quorate
with quorate.join(sys.argv[1], name="frozen", lease=2, timeout=30) as client:
    events, guard = client.events(), client.lock(sys.argv[2])
    print(guard.fence, flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
    assert not guard.is_held()
    try:
        client.transact([guard.condition], [quorate.Put(sys.argv[2], b"late")])
    except quorate.ConditionFailed:
        for event in events:
            if isinstance(event, quorate.Expired):
                sys.exit(print("expired"))
"""


def test_a_frozen_holder_knows_at_once_that_it_has_lost(client, servers, key):
    events = client.events()
    command = [sys.executable, "-c", FROZEN_HOLDER, servers.addresses["a"], key]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as holder:
        try:
            fence = int(holder.stdout.readline())
            with client.lock(key, timeout=PATIENCE) as guard:
                assert guard.fence > fence
                until(events, Unreachable, "frozen")
                until(events, Left, "frozen")
                holder.send_signal(signal.SIGCONT)
                assert holder.communicate(timeout=PATIENCE)[0] == "expired\n"
            until(events, Joined, "frozen")
        finally:
            holder.kill()
