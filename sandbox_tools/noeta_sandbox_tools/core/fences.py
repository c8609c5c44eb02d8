"""Refusing a worker that has lost its task to another.

A request may carry its task and the number of the event that started its tool call. The SDK gives
that number only to the holder of the lease, so a lower one than we have seen is a stale worker's.
"""

import hashlib
import os
from typing import NamedTuple

from noeta_sandbox_tools.core.commands import Command
from noeta_sandbox_tools.wire.debug import ignoring

_MARK_BYTES = 8


class Stale(Exception):
    pass


class Ticket(NamedTuple):
    task: str
    number: int


def file_name(task: str) -> str:
    return hashlib.sha256(task.encode(errors="replace")).hexdigest()


class Fences:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._marks: dict[str, int] = {}
        self._running: dict[Command, Ticket] = {}

    def admit(self, ticket: Ticket | None) -> None:
        """Raises the task's mark to the ticket's number, or raises `Stale` if it is higher."""
        if ticket is None:
            return
        if self.is_stale(ticket):
            raise Stale
        self.raise_mark(ticket)

    def raise_mark(self, ticket: Ticket) -> None:
        if ticket.number > self._mark(ticket.task):
            self._marks[ticket.task] = ticket.number
            for command, held in self._running.items():
                if held.task == ticket.task:
                    command.kill()
            self._store(ticket)

    def is_stale(self, ticket: Ticket | None) -> bool:
        return ticket is not None and ticket.number < self._mark(ticket.task)

    def guard(self, ticket: Ticket | None, command: Command) -> None:
        """Has the command killed when its task's mark rises."""
        if ticket is not None:
            self._running[command] = ticket
            command.finished.add_done_callback(lambda _: self._running.pop(command))

    def _mark(self, task: str) -> int:
        if task not in self._marks:
            self._marks[task] = 0
            with ignoring(FileNotFoundError), open(self._path(task), "rb") as file:
                self._marks[task] = int.from_bytes(file.read(_MARK_BYTES))
        return self._marks[task]

    def _store(self, ticket: Ticket) -> None:
        # On a full disk the agent must still be able to delete files; the mark holds in memory.
        with ignoring(OSError):
            os.makedirs(self._folder, exist_ok=True)
            file = os.open(self._path(ticket.task), os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(file, ticket.number.to_bytes(_MARK_BYTES))  # in place, so never half
            finally:
                os.close(file)

    def _path(self, task: str) -> str:
        return f"{self._folder}/{file_name(task)}"
