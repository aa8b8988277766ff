"""The clock rule, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

from quorate import _leases
from quorate import _wire as wire


def test_a_lease_is_valid_for_nine_tenths_from_when_its_renewal_was_sent(monkeypatch):
    clock = SimpleNamespace(now=100)
    monkeypatch.setattr(_leases, "lease_clock", lambda: clock.now)

    async def main():
        answers = asyncio.Queue()

        async def timed_call(operation, timeout):
            sent = clock.now
            return await answers.get(), sent

        loop, requests = SimpleNamespace(spawn=asyncio.create_task), SimpleNamespace(timed_call=timed_call)
        holding = _leases.Leases(loop, SimpleNamespace(on_ready=[]), requests).hold(wire.Credential(1, 2), 10)
        await asyncio.sleep(0)
        assert not holding.is_valid()
        clock.now = 105
        answers.put_nowait(wire.Renewed(10_000_000))
        await holding.until(holding.is_valid)
        clock.now = 108.9
        assert holding.is_valid()
        clock.now = 109
        assert not holding.is_valid()

        # No timer has fired, yet the lapse is reported before the renewal that ends it.
        reports = []
        holding.listeners["test"] = lambda: reports.append(holding.lapsed)
        answers.put_nowait(wire.Renewed(10_000_000))
        await holding.until(holding.is_valid)
        assert reports == [True, False]

    asyncio.run(main())
