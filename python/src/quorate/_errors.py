"""What a call can raise. Only `OutcomeUnknown` leaves a write in doubt."""

from ._wire import Reason, Refusal


class QuorateError(Exception):
    """The base of the errors below."""


class OutcomeUnknown(QuorateError):
    """The write may have been applied, or may still be."""


class Unavailable(QuorateError):
    """The cluster gave no answer in time, and nothing was applied."""


class Closed(Unavailable):
    """The handle has been closed."""


class TlsError(QuorateError):
    """A certificate is missing or was rejected, or only one side speaks TLS."""


class Refused(QuorateError):
    """The answer was no, and nothing was applied."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal)
        self.reason = refusal.reason
        self.detail = refusal.detail

    def __str__(self) -> str:
        return self.detail


class ConditionFailed(Refused):
    """`condition` is the place of the first that failed, and `found` the revision or fence that was there, or 0."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal)
        self.condition = refusal.condition
        self.found = refusal.found


class LockHeld(Refused):
    """Someone else held the lock for as long as the call could wait."""


class UnknownLease(Refused):
    """The lease has ended, or never was."""


def refused(refusal: Refusal) -> Refused:
    kinds = {Reason.CONDITION_FAILED: ConditionFailed, Reason.LOCK_HELD: LockHeld, Reason.UNKNOWN_LEASE: UnknownLease}
    return kinds.get(refusal.reason, Refused)(refusal)


def is_passing(reason: Reason) -> bool:
    """Whether a retry may help."""
    return reason in (Reason.NO_MASTER, Reason.BUSY)
