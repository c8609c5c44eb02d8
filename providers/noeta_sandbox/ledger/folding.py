"""Keeping a sandbox's events from growing without end."""

from noeta_sandbox.records.models import Event, Record, fold


def summary(record: Record, kind: str, at: float) -> Event:
    return Event(kind=kind, at=at, sets=record.model_dump(mode="json"))


def as_one(oldest: list[Event]) -> Event:
    record = fold(oldest)
    assert record is not None
    return summary(record, "earlier events", oldest[0].at)
