"""Who is in the cluster, and the events that follow from it (spec/subscriptions.md)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from . import _wire as wire
from ._router import Router, parse_addresses
from ._streams import QueueFeed
from ._subscriptions import Feed


@dataclass(slots=True)
class MemberEvent:
    """The base of the events about one member."""

    member: wire.Member


class Joined(MemberEvent):
    """It has joined, or was there when the stream began."""


class Left(MemberEvent):
    """It has left, or its lease has run out."""


class Unreachable(MemberEvent):
    """It has fallen silent. It keeps what it owns until its lease runs out."""


class Reachable(MemberEvent):
    """It is heard again."""


class Described(MemberEvent):
    """Its attributes or ready flag have changed."""


class NewMaster(MemberEvent):
    """It is the master."""


@dataclass(slots=True)
class Suspended:
    """This member's lease may have run out. Stop acting on what it owns."""


@dataclass(slots=True)
class Resumed:
    """This member's lease is valid again, and its keys are still there."""


@dataclass(slots=True)
class Expired:
    """This member's lease has ended, with its keys and locks. It joins again by itself."""


@dataclass(slots=True)
class EventsSkipped:
    """The stream fell too far behind, so custom events may be missing. Membership is made up for."""


Event = MemberEvent | wire.CustomEvent | Suspended | Resumed | Expired | EventsSkipped


class Roster:
    """The active members by id."""

    def __init__(self) -> None:
        self.members: dict[int, wire.Member] = {}
        self._master = self._announced = 0
        self._contents: list[wire.Change] | None = None

    def apply(self, update: wire.Update) -> list[Event]:
        if update.reset:
            self._contents = []
        changes = update.changes
        events: list[Event] = []
        if self._contents is not None:
            self._contents += changes
            if not update.reached:
                return []
            present = [change.member for change in self._contents if type(change) is wire.MemberSet]
            orders = {member.profile.id: member.order for member in present}
            gone = [node for node, member in self.members.items() if orders.get(node) != member.order]
            events += [Left(self.members.pop(node)) for node in gone]
            changes = sorted(self._contents, key=lambda c: c.member.order if type(c) is wire.MemberSet else 1 << 64)
            self._contents = None
        for change in changes:
            events += self._change(change)
        return events

    def _change(self, change: wire.Change) -> Iterator[Event]:
        match change:
            case wire.MemberSet(member) if member.active:
                known = self.members.get(member.profile.id)
                self.members[member.profile.id] = member
                if not known:
                    yield Joined(member)
                elif known.profile != member.profile:
                    yield Described(member)
                if member.reachable != (known.reachable if known else True):
                    yield Reachable(member) if member.reachable else Unreachable(member)
            case wire.MemberRemoved(node) if node in self.members:
                yield Left(self.members.pop(node))
            case wire.MasterSet(node):
                self._master = node
            case wire.EventSent(event):
                yield event
        # A master may be named before it is an active member.
        if self._master != self._announced and self._master in self.members:
            self._announced = self._master
            yield NewMaster(self.members[self._master])


class RosterFeed(Feed):
    """The handle's own view, which also tells the router where servers are."""

    is_view = True

    def __init__(self, router: Router, *topics: wire.Topic) -> None:
        super().__init__(*topics)
        self.roster = Roster()
        self._router = router
        self._addresses: dict[int, str] = {}

    def apply(self, update: wire.Update, consumed: Callable[[], None]) -> None:
        consumed()
        for event in self.roster.apply(update):
            if isinstance(event, Joined | Left) and (address := event.member.profile.address):
                if isinstance(event, Joined):
                    self._addresses[event.member.profile.id] = address
                else:
                    del self._addresses[event.member.profile.id]
                self._router.servers = [parse_addresses(text)[0] for text in self._addresses.values()]
        for change in update.changes:
            if type(change) is wire.IdentitySet:
                self._router.greeting = replace(self._router.greeting, cluster_uuid=change.identity.uuid)
        if update.reached:
            self.ready.set()


class EventFeed(QueueFeed[Event]):
    """Each stream has a subscription of its own, so a slow reader holds up nothing else."""

    def __init__(self) -> None:
        super().__init__(wire.ServersTopic(), wire.ClientsTopic(), wire.EventsTopic())
        self._roster = Roster()

    def apply(self, update: wire.Update, consumed: Callable[[], None]) -> None:
        if update.reset and self.updates:
            self.push([EventsSkipped()])
        self.push(self._roster.apply(update), consumed)
        if update.reached:
            self.ready.set()
