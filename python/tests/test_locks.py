import pytest
from servers import PATIENCE, eventually

import quorate
from quorate import _wire as wire


def test_a_lock_passes_on_with_a_higher_fence(client, connect, key):
    caller = connect()
    with client.lock(key) as first:
        assert first.is_held()
        assert caller.try_lock(key) is None
        waiting = caller.lock.future(key)
        client.transact([first.condition], [quorate.Put(key, b"x")])
        assert not waiting.done()
    second = waiting.result(PATIENCE)
    assert second.is_held()
    assert second.fence > first.fence
    assert not first.is_held()
    with pytest.raises(quorate.ConditionFailed) as failed:
        client.transact([first.condition], [quorate.Delete(key)])
    assert failed.value.found == second.fence


def test_attempts_that_are_given_up_leave_nothing_behind(client, join, key):
    other = join()
    guard = client.lock(key)
    cancelled = other.lock.future(key)
    with pytest.raises(quorate.LockHeld):
        other.lock(key, timeout=1)
    assert cancelled.cancel()
    del guard
    assert eventually(lambda: client.try_lock(key))


def test_a_claim_that_overtook_its_release_is_released(client, key):
    client.lock(key).release()
    leaders = client.observe(key)
    assert leaders.get(PATIENCE) is None
    late = wire.MakeClaim(client._membership.holding.credential, key, 1, b"late", True)
    client._ask(late, None, bool).result()
    assert leaders.get(PATIENCE).value == b"late"
    assert leaders.get(PATIENCE) is None


def test_an_election(client, join, key):
    leaders = client.observe(key)
    assert leaders.get(PATIENCE) is None
    other = join()
    first = other.elect(key, "first")
    second = client.elect.future(key, "second")
    assert (leader := leaders.get(PATIENCE)).value == b"first"
    assert leader.fence == first.fence
    other.close()
    assert first.lost.done()
    assert (leaders.get(PATIENCE) or leaders.get(PATIENCE)).fence == second.result(PATIENCE).fence
