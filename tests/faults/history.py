"""What happened in one run, as the checker sees it."""

from dataclasses import dataclass, field

from msgspec import Struct


class Sent(Struct, gc=False):
    """An event that got a 200. `copies` counts the requests that may have put it in the log."""

    at: float
    acknowledged_at: float
    copies: int = 1


class Entry(Struct, gc=False):
    """A line of the ledger: a handler began ("try") or finished ("done")."""

    automation: str
    what: str
    id: str
    at: float
    worker: str = "worker-a"
    # The attempt's number, the last event of the burst, or the idempotency key.
    note: str = "-"


class Fault(Struct):
    name: str
    parts: tuple[str, ...]
    start: float
    end: float
    skew: float = 0.0


@dataclass
class History:
    sent: dict[str, Sent] = field(default_factory=dict)
    # The statuses other than 200 that the sender got. 0 is no reply.
    refusals: dict[int, int] = field(default_factory=dict)
    ledger: list[Entry] = field(default_factory=list)
    # The event of each `once` call, and the automation and event of each committed transaction.
    calls: list[str] = field(default_factory=list)
    bookings: list[tuple[str, str]] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    # When a worker said that it had lost a lease.
    lost_leases: list[tuple[str, float]] = field(default_factory=list)
    # When each forced replay was ordered, and the events that had been processed by then.
    forced: list[tuple[float, list[str]]] = field(default_factory=list)
    # The cause of each dead row, and the DLQ topic's open letters, by automation and event.
    dead: dict[tuple[str, str], str] = field(default_factory=dict)
    letters: set[tuple[str | None, str]] = field(default_factory=set)
    # What was still undone at the end, and the services that ended by themselves.
    backlog: dict[str, int] = field(default_factory=dict)
    exits: list[str] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)

    def read_files(self, directory):
        failed = {}
        for line in (directory / "sent.txt").read_text().splitlines():
            event_id, status, at, answered_at = line.split()
            if status != "200":
                self.refusals[int(status)] = self.refusals.get(int(status), 0) + 1
            if event_id in self.sent:
                self.sent[event_id].copies += 1
            elif status == "200":
                copies = 1 + failed.pop(event_id, 0)
                self.sent[event_id] = Sent(float(at), float(answered_at), copies)
            else:
                failed[event_id] = failed.get(event_id, 0) + 1
        for line in (directory / "ledger.txt").read_text().splitlines():
            automation, what, event_id, at, worker, note = line.split()
            self.ledger.append(Entry(automation, what, event_id, float(at), worker, note))
        self.calls = (directory / "calls.txt").read_text().split()
