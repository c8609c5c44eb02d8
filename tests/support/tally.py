"""Counting what a process asks of the API server. As a program, it is a counted `noeta-sandbox`."""

import collections
import contextlib
import json
import runpy
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from urllib.parse import parse_qs, urlsplit

from noeta_sandbox.transport.apiserver.client import Client

_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "DELETE": "delete"}


class Request(NamedTuple):
    #: A list of one object by its name counts as `get`, since the server reads no other.
    verb: str
    resource: str
    #: The objects that a list returned.
    items: int


class Tally:
    """Kept in a file, so that another process can do the counting."""

    def __init__(self, path):
        self._path = Path(path)
        self._path.touch()
        #: For `Provisioner`.
        self.serve = [sys.executable, "-m", __spec__.name, str(path), "serve"]

    @contextlib.contextmanager
    def of_this_process(self):
        request, upgrade, stream = Client.request, Client.upgrade, Client.stream

        def requested(client, method, path, body):
            reply, (resource, name, query) = request(client, method, path, body), _parts(path)
            if method == "GET" and not name and "metadata.name=" not in query:
                items = json.loads(reply.body).get("items") if reply.status == 200 else None
                self._note("list", resource, len(items or ()))
            else:
                self._note(_VERBS[method], resource)
            return reply

        def upgraded(client, path, *rest):
            self._note("exec", "pods")
            return upgrade(client, path, *rest)

        def streamed(client, path):
            self._note("watch", _parts(path)[0])
            return stream(client, path)

        with mock.patch.multiple(Client, request=requested, upgrade=upgraded, stream=streamed):
            yield self

    @contextlib.contextmanager
    def during(self):
        """Yields a list, which has the block's requests once the block has ended."""
        requests, earlier = [], len(self.all())
        yield requests
        requests += self.all()[earlier:]

    def all(self):
        return [Request(*json.loads(line)) for line in self._path.read_text().splitlines()]

    def _note(self, verb, resource, items=0):
        with self._path.open("a") as file:
            file.write(json.dumps([verb, resource, items]) + "\n")


def counted(requests):
    return collections.Counter(f"{one.verb} {one.resource}" for one in requests)


def _parts(path):
    url = urlsplit(path)
    resource, _, name = url.path.partition("/namespaces/")[2].partition("/")[2].partition("/")
    return resource, name, "".join(parse_qs(url.query).get("fieldSelector", ()))


if __name__ == "__main__":
    with Tally(sys.argv.pop(1)).of_this_process():
        runpy.run_module("noeta_sandbox", run_name="__main__")
