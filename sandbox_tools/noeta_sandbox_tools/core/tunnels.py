"""The sandbox's end of forwarded connections. It keeps no data but a tunnel's last reply."""

import asyncio
import errno
import socket
from collections.abc import Awaitable, Callable

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.loopback import Connector
from noeta_sandbox_tools.wire.debug import ignored, ignoring
from noeta_sandbox_tools.wire.tunnel import BATCH, Kind, Leg, Message, pack, share

# Of all hosts together. It leaves most of the daemon's descriptors to commands.
MAX_CONNECTIONS = 4096
# A live host always has a poll waiting, or tries for a minute to send the next.
_ABANDONED_SECONDS = 90
# A server with room accepts sooner, and then its first data need not be sent twice.
_PROMPT_ACCEPT_SECONDS = 0.005


class _Turns:
    """Numbered requests, each of which takes effect once however often it arrives."""

    def __init__(self, work: Callable[[list[Message]], Awaitable[bytes]]) -> None:
        self._work = work
        self._number = -1
        self._reply: asyncio.Future[bytes] | None = None

    async def take(self, number: int, messages: list[Message]) -> bytes:
        if number == self._number + 1:
            self._number, self._reply = number, asyncio.ensure_future(self._work(messages))
        if number != self._number or self._reply is None:
            raise ValueError(f"request {number} does not follow {self._number}")
        return await asyncio.shield(self._reply)


class _Connection:
    def __init__(self, number: int) -> None:
        self.number = number
        self.connecting: asyncio.Task[None] | None = None
        self.leg: Leg | None = None
        self.holds = 0
        #: What the host asked for before the server had accepted.
        self.owes_go = self.owes_end = False


class Tunnel:
    def __init__(self, connect: Callable[[int], Awaitable[socket.socket]]) -> None:
        self._connect = connect
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self.sends, self.polls = _Turns(self._send), _Turns(self._poll)
        self._connections: dict[int, _Connection] = {}
        #: Those that may have something to read, in the order of their turns.
        self._ready: dict[int, _Connection] = {}
        self._outbox: list[Message] = []
        self._news = asyncio.Event()
        self._expiry = self._loop.call_later(_ABANDONED_SECONDS, self.close)

    def __len__(self) -> int:
        return len(self._connections)

    def close(self) -> None:
        if not self.closed.done():
            self.closed.set_result(None)
            self._expiry.cancel()
            for connection in list(self._connections.values()):
                self._drop(connection)
            self._news.set()

    async def _send(self, messages: list[Message]) -> bytes:
        self._require_open()
        if opening := [self._open(message) for message in messages if message.kind == Kind.OPEN]:
            await asyncio.wait(opening, timeout=_PROMPT_ACCEPT_SECONDS)
        return pack(filter(None, map(self._obey, messages)))

    async def _poll(self, messages: list[Message]) -> bytes:
        self._require_open()
        self._expiry.cancel()
        self._expiry = self._loop.call_later(_ABANDONED_SECONDS, self.close)
        for message in messages:
            self._obey(message)
        with ignoring(TimeoutError):
            async with asyncio.timeout(wire.HEARTBEAT_SECONDS):
                while not self._collect():
                    self._news.clear()
                    await self._news.wait()
                    self._require_open()
        news, self._outbox = self._outbox, []
        return pack(news)

    def _require_open(self) -> None:
        if self.closed.done():
            raise _closed()

    def _open(self, message: Message) -> asyncio.Task[None]:
        connection = self._connections[message.connection] = _Connection(message.connection)
        connection.connecting = self._loop.create_task(self._reach(connection, message.number))
        return connection.connecting

    async def _reach(self, connection: _Connection, port: int) -> None:
        try:
            connection.leg = Leg(await self._connect(port))
        except OSError as error:
            connection.connecting = None
            self._reset(connection, error.strerror or "")
            return
        connection.connecting = None
        if connection.owes_go:
            self._tell(Message(Kind.GO, connection.number))
        if connection.owes_end:
            connection.leg.end_writing()
        self._offer(connection)

    def _obey(self, message: Message) -> Message | None:
        if (connection := self._connections.get(message.connection)) is None:
            return None
        leg = connection.leg
        match message.kind:
            case Kind.DATA:
                if (taken := leg.write(message.data) if leg else 0) < len(message.data):
                    if leg:
                        self._loop.add_writer(leg.socket, self._writable, connection, leg)
                    connection.owes_go = leg is None
                    return Message(Kind.HOLD, connection.number, taken)
            case Kind.END if leg:
                leg.end_writing()
            case Kind.END:
                connection.owes_end = True
            case Kind.HOLD:
                connection.holds += 1
            case Kind.GO:
                connection.holds -= 1
                self._offer(connection)
            case Kind.RESET:
                self._drop(connection)
                return None
        self._settle(connection)
        return None

    def _collect(self) -> bool:
        room, size = BATCH, share(len(self._ready))
        for connection in list(self._ready.values()):
            if room <= 0:
                break
            del self._ready[connection.number]
            if connection.holds <= 0 and connection.leg and not connection.leg.read_ended:
                room -= self._read(connection, connection.leg, size)
        return bool(self._outbox)

    def _read(self, connection: _Connection, leg: Leg, size: int) -> int:
        try:
            data = leg.read(size)
        except OSError:
            ignored()
            self._reset(connection)
            return 0
        if data is None:
            self._loop.add_reader(leg.socket, self._offer, connection)
        elif data:
            self._tell(Message(Kind.DATA, connection.number, data=data))
            self._ready[connection.number] = connection
        else:
            self._tell(Message(Kind.END, connection.number))
            self._settle(connection)
        return len(data or b"")

    def _offer(self, connection: _Connection) -> None:
        if connection.leg:
            self._loop.remove_reader(connection.leg.socket)
            self._ready[connection.number] = connection
            self._news.set()

    def _writable(self, connection: _Connection, leg: Leg) -> None:
        self._loop.remove_writer(leg.socket)
        self._tell(Message(Kind.GO, connection.number))

    def _tell(self, message: Message) -> None:
        self._outbox.append(message)
        self._news.set()

    def _settle(self, connection: _Connection) -> None:
        if connection.leg and connection.leg.done:
            (self._reset if connection.leg.fault else self._drop)(connection)

    def _reset(self, connection: _Connection, reason: str = "") -> None:
        self._tell(Message(Kind.RESET, connection.number, data=reason.encode()))
        self._drop(connection)

    def _drop(self, connection: _Connection) -> None:
        del self._connections[connection.number]
        self._ready.pop(connection.number, None)
        if connection.connecting:
            connection.connecting.cancel()
        if connection.leg:
            self._loop.remove_reader(connection.leg.socket)
            self._loop.remove_writer(connection.leg.socket)
            connection.leg.close()


class Tunnels:
    def __init__(self, connector: Connector, stopping: asyncio.Future[str]) -> None:
        self._by_name: dict[str, Tunnel] = {}
        self._connector = connector
        # Before the servers are terminated, whose sockets then close as if all had been sent.
        stopping.add_done_callback(lambda _: self._close_all())

    def open(self, name: str) -> None:
        if name not in self._by_name:
            tunnel = self._by_name[name] = Tunnel(self._connect)
            tunnel.closed.add_done_callback(lambda _: self._by_name.pop(name))

    def find(self, name: str) -> Tunnel:
        if name not in self._by_name:
            raise _closed()
        return self._by_name[name]

    async def _connect(self, port: int) -> socket.socket:
        if sum(map(len, self._by_name.values())) > MAX_CONNECTIONS:
            raise OSError(
                errno.EMFILE,
                f"{MAX_CONNECTIONS} forwarded connections are open, which is the limit. Close some",
            )
        return await self._connector.connect(port)

    def _close_all(self) -> None:
        for tunnel in self._by_name.values():
            tunnel.close()


def _closed() -> OSError:
    return ConnectionResetError(
        errno.ECONNRESET, "The sandbox stopped, or heard nothing of this host for too long"
    )
