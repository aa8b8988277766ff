import asyncio
import subprocess
import threading

import pytest
from servers import PATIENCE, binary, eventually, free_address, until

import quorate
from quorate import Delete, DeletePrefix, Entry, IfRevision, IfValue, KeyDeleted, KeyPut, Put, Reason, Resync, Synced


def test_put_get_delete(client, connect, key):
    assert client.get(key) is None
    revision = client.put(key, "é")
    assert connect().get(key) == Entry("é".encode(), revision)
    assert eventually(lambda: client.get(key, local=True)).revision == revision
    assert client.delete(key)
    assert not client.delete(key)


def test_the_command_line_reads_what_we_write(client, servers, key):
    client.put(key, b"\x00\xff")
    command = [binary("quorate"), "--timeout=30s", f"--servers={servers.addresses['a']}", "get", key]
    assert subprocess.check_output(command, env={}) == b"\x00\xff"


def test_conditions(client, key):
    revision = client.put(key, "1", if_revision=0)
    with pytest.raises(quorate.ConditionFailed) as failed:
        client.transact([IfValue(key, b"1"), IfRevision(key, 0)], [Delete(key)])
    assert (failed.value.condition, failed.value.found) == (1, revision)
    done = client.transact([IfRevision(key, revision)], [DeletePrefix(key), Put(key + "x", b"2")])
    assert done.deleted == 1
    assert client.list(key) == {key + "x": Entry(b"2", done.revision)}


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda client: client.put("", "x"), Reason.INVALID),
        (lambda client: client.put("k" * 5000, "x"), Reason.TOO_LARGE),
        (lambda client: client.put("k", bytes(10 << 20)), Reason.TOO_LARGE),
        (lambda client: client.transact([], [Delete("k")] * 300_000), Reason.TOO_LARGE),
        (lambda client: client.put("k", "x", lease=1 << 60), Reason.UNKNOWN_LEASE),
        (lambda client: client.watch("k", after=1 << 60), Reason.FUTURE_REVISION),
        (lambda client: client.take_lease(0.1), Reason.INVALID),
        (lambda client: client.lock(""), Reason.INVALID),
        (lambda client: client.report({"g" * 300: 1}), Reason.TOO_LARGE),
    ],
)
def test_bad_input_is_refused_and_the_handle_lives_on(client, call, reason):
    with pytest.raises(quorate.Refused) as refused:
        call(client)
    assert refused.value.reason is reason
    assert client.get("k") is None


def test_wrong_types_are_raised_to_the_caller(client):
    with pytest.raises(TypeError, match=r"Put\.value can't be 5; it must be bytes"):
        client.put("k", 5)
    with pytest.raises(TypeError, match=r"must be dict\[str, str\]"):
        quorate.join(free_address(), attributes={"port": 80})
    with pytest.raises(TypeError, match="`lease` is a number of seconds"):
        quorate.join(free_address(), lease="5s")
    with pytest.raises(TypeError, match="`timeout` is a number of seconds"):
        client.get("k", timeout="5s")
    with pytest.raises(TypeError, match="host:port"):
        quorate.connect(("127.0.0.1", 1))
    with pytest.raises(ValueError, match="-1"):
        client.watch("k", after=-1)


def test_a_listing_larger_than_the_window(client, key):
    keys = [f"{key}{n:02}" for n in range(24)]
    revisions = [put.result() for put in [client.put.future(name, bytes(100_000)) for name in keys]]
    listing = client.list(key)
    assert list(listing) == keys
    assert listing.revision >= max(revisions)
    assert client.delete_prefix(key) == 24


def test_a_lease_without_membership(connect, client, key):
    with connect().take_lease(PATIENCE) as lease:
        assert lease.is_valid()
        client.put(key, "x", lease=lease.id)
        assert client.get(key).lease == lease.id
    assert lease.ended.done()
    assert not lease.is_valid()
    assert client.get(key) is None


def test_a_watch_gives_contents_then_transactions(client, key):
    first = client.put(key + "a", "1")
    with client.watch(key) as watch:
        second = client.transact([], [Delete(key + "a"), Put(key + "b", b"2")]).revision
        changes = [KeyDeleted(key + "a", second), KeyPut(key + "b", b"2", second, last=True)]
        assert until(watch, Synced)[:-1] == [KeyPut(key + "a", b"1", first)]
        assert until(watch, KeyPut) == changes
    assert list(watch) == []
    assert until(client.watch(key, after=first), KeyPut) == changes


def test_a_watch_that_is_not_read_is_paused_and_resyncs(client, key):
    watch = client.watch(key)
    first = client.put(key, "")
    for _ in range(8):
        last = client.put(key, bytes(500_000))
    assert len(until(watch, Resync)) < 8
    assert [event.revision for event in until(watch, Synced)[:-1]] == [last]
    assert client.watch(key, after=first).get(PATIENCE) == Resync()
    client.delete(key)


def test_a_mirror_has_the_handles_own_writes(client, key):
    client.put(key + "old", "x")
    with client.mirror(key) as mirror:
        # The large ones overshoot the window, so that the subscription is not live for a moment.
        for size in [1, 1 << 20, 1]:
            puts = {f"{key}{n}": client.put.future(f"{key}{n}", bytes(size)) for n in range(2)}
            assert all(put.result() == mirror[name].revision for name, put in puts.items())
        client.delete(key + "old")
        assert set(mirror) == set(puts)


def test_asyncio(servers, key):
    async def main():
        joining = quorate.join.future(servers.addresses.values(), timeout=PATIENCE, lease=PATIENCE)
        client = await asyncio.wrap_future(joining)
        watch = await asyncio.wrap_future(client.watch.future(key))
        assert isinstance(await anext(watch), Synced)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(watch), 0.01)
        revisions = await asyncio.gather(*(asyncio.wrap_future(client.put.future(key, "x")) for _ in range(20)))
        await asyncio.wrap_future(client.close.future())
        assert [event.revision async for event in watch] == sorted(revisions)

    asyncio.run(main())


def test_closing_ends_everything(connect, client, key):
    cluster = connect()
    with client.lock(key):
        waiting = cluster.lock.future(key)
        cluster.close()
        assert isinstance(waiting.exception(PATIENCE), quorate.Closed)
    with pytest.raises(quorate.Closed):
        cluster.get(key)
    client.close()
    eventually(lambda: "quorate" not in [thread.name for thread in threading.enumerate()])


def test_connecting_says_what_is_wrong(connect):
    with pytest.raises(quorate.Refused) as refused:
        connect(cluster_name="another")
    assert refused.value.reason is Reason.WRONG_CLUSTER
    nobody = free_address()
    with pytest.raises(quorate.Unavailable, match=f"{nobody}: connection refused"):
        connect(nobody, timeout=0.5)
    with pytest.raises(ValueError, match="host:port"):
        connect("http://localhost:4747")
