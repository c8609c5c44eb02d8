"""The number that a request carries to show that its worker still holds its task."""

from contextvars import ContextVar
from typing import NamedTuple


class Ticket(NamedTuple):
    sandbox_id: str
    task_id: str
    number: int


current: ContextVar[Ticket | None] = ContextVar("noeta_sandbox_ticket", default=None)
