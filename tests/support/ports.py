"""Clients of `port_server.py`."""

import socket
import struct
from pathlib import Path
from urllib.parse import urlsplit

from tests.support import port_server
from tests.support.providers import eventually

PORT = 8000


def start_server(box):
    job = box.jobs.start(["python3", "-c", Path(port_server.__file__).read_text()])
    eventually(lambda: box.jobs.read(job).data)


def connect(box, request, port=PORT):
    connection = socket.create_connection(("127.0.0.1", urlsplit(box.url(port)).port), 60)
    connection.sendall(f"{request}\n".encode())
    return connection


def echoes(connection, data=b"?"):
    connection.sendall(data)
    return connection.recv(len(data)) == data


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(2**20), b""))


def abort(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def recorded(box, name, seconds=30):
    return eventually(lambda: box.run(["cat", name]).stdout.decode(), seconds)
