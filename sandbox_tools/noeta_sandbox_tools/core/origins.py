"""Which tool call started which processes, so that undoing the call can end them."""

import asyncio
from collections.abc import Mapping

from noeta_sandbox_tools.core.commands import Command
from noeta_sandbox_tools.core.fences import Ticket
from noeta_sandbox_tools.core.processes import Processes

# Most commands leave nothing running, but finding that out takes a scan of every process.
_SCAN_AFTER = 1024


class Origins:
    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._running: dict[Command, Ticket] = {}
        #: By the mark of their processes, the finished commands that may have left some.
        self._finished: dict[int, Ticket] = {}
        self._scan_at = _SCAN_AFTER

    def note(self, ticket: Ticket | None, command: Command) -> None:
        if ticket is not None:
            self._running[command] = ticket
            command.finished.add_done_callback(lambda _: self._retire(command))

    async def end(self, numbers: Mapping[str, range]) -> None:
        """Returns when nothing is left of what the tasks started under those numbers."""

        def is_meant(ticket: Ticket) -> bool:
            return ticket.number in numbers.get(ticket.task, ())

        running = [command for command, ticket in self._running.items() if is_meant(ticket)]
        for command in running:
            command.kill()
        if running:
            await asyncio.wait([command.finished for command in running])
        await self._processes.kill_marked(
            [mark for mark, ticket in self._finished.items() if is_meant(ticket)]
        )

    def _retire(self, command: Command) -> None:
        ticket = self._running.pop(command)
        if command.mark is not None:
            self._finished[command.mark] = ticket
        if len(self._finished) >= self._scan_at:
            # Twice, as one scan can miss a process that forks and exits meanwhile.
            living = self._processes.living_marks() | self._processes.living_marks()
            self._finished = {mark: self._finished[mark] for mark in living & self._finished.keys()}
            self._scan_at = len(self._finished) + _SCAN_AFTER
