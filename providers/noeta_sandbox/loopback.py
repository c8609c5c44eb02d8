"""A server on a thread of this process, which costs nothing while idle and stops at once."""

import contextlib
import socket
import socketserver
import threading


class LoopbackServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 512

    def __init__(
        self, handler: type[socketserver.BaseRequestHandler], name: str, port: int = 0
    ) -> None:
        super().__init__(("127.0.0.1", port), handler)
        self._address = self.socket.getsockname()
        self.authority = "{}:{}".format(*self._address)
        self.stopping = False
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self.stopping = True
        with contextlib.suppress(OSError):
            socket.create_connection(self._address).close()  # ends the wait without any polling
        self._thread.join()
        self.server_close()

    def verify_request(self, *connection: object) -> bool:
        return not self.stopping

    def _serve(self) -> None:
        while not self.stopping:
            self.handle_request()
