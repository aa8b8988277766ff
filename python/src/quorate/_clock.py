"""The clock for leases."""

import sys
import time


def lease_clock() -> float:
    """Seconds on a monotonic clock that also runs while the machine sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    elif sys.platform == "darwin":
        return time.clock_gettime(time.CLOCK_MONOTONIC)
    else:
        return time.monotonic()


def check_seconds(name: str, value: float) -> float:
    try:
        is_positive = value > 0
    except TypeError:
        raise TypeError(f"`{name}` is a number of seconds, such as 5.0, not {value!r}") from None
    if not is_positive:
        raise ValueError(f"`{name}` is in seconds, and must be above 0")
    return value
