"""The number that a request carries to show that its worker still holds its task."""

from contextvars import ContextVar
from typing import NamedTuple


class Ticket(NamedTuple):
    sandbox_id: str
    task_id: str
    number: int
    is_subtask: bool = False
    #: The call is undone if its worker dies, so its command should then stand still.
    is_undoable: bool = False


current: ContextVar[Ticket | None] = ContextVar("noeta_sandbox_ticket", default=None)
