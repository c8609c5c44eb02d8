"""Something on the way to an engine or a provisioner, which a test can make misbehave."""

import contextlib
import select
import socket
import socketserver
import threading


class _Carrier(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, request = self.server, b""
        with contextlib.suppress(OSError), proxy.connect() as upstream:
            while source := select.select([self.request, upstream], [], [])[0][0]:
                if not (data := source.recv(65536)):
                    return
                proxy.thawed.wait()
                if source is upstream:
                    if proxy.loses_reply(request):
                        return
                    self.request.sendall(data)
                elif data.partition(b"\r\n")[0].endswith(b" HTTP/1.1"):
                    if (answer := proxy.answers(request := data)) is not None:
                        self.request.sendall(answer)
                        return
                    upstream.sendall(data)
                else:
                    upstream.sendall(data)


class Proxy(socketserver.ThreadingTCPServer):
    """`answers` and `loses_reply` are given the start of each request."""

    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Carrier)
        self.authority = "{}:{}".format(*self.server_address)
        self._upstream = upstream
        self.thawed = threading.Event()
        self.behave()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def behave(self):
        self.answers = lambda request: None
        self.loses_reply = lambda request: False
        self.thawed.set()

    def connect(self):
        if isinstance(self._upstream, int):
            return socket.create_connection(("127.0.0.1", self._upstream))
        (connection := socket.socket(socket.AF_UNIX)).connect(self._upstream)
        return connection

    def __exit__(self, *exception):
        self.behave()
        self.shutdown()
        self.server_close()


def reply(status, body):
    head = f"HTTP/1.1 {status} Whatever\r\nconnection: close\r\ncontent-length: {len(body)}\r\n\r\n"
    return head.encode() + body
