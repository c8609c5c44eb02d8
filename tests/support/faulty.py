"""A proxy between host and daemon that cuts connections at random points."""

import contextlib
import random
import select
import socket
import threading
from unittest import mock

from noeta_sandbox.transport.stream import Stream


class CuttingProxy:
    def __init__(self, seed, mean_bytes):
        self.cuts = 0
        self._dice = random.Random(seed)
        self._mean_bytes = mean_bytes
        self._threads = []

    @contextlib.contextmanager
    def before(self, provider):
        """Every connection that the provider makes meanwhile goes through the proxy."""
        engine = provider._backend.engine
        dial = engine.dial
        provider.close()
        with mock.patch.object(engine, "dial", lambda *to: self._interpose(dial(*to).channel)):
            try:
                yield self
            finally:
                provider.close()
        for thread in self._threads:
            thread.join()

    def _interpose(self, daemon):
        ours, theirs = socket.socketpair()
        budget = int(self._dice.expovariate(1 / self._mean_bytes))
        self._threads.append(threading.Thread(target=self._carry, args=(ours, daemon, budget)))
        self._threads[-1].start()
        return Stream(theirs)

    def _carry(self, host, daemon, budget):
        with host, contextlib.closing(daemon), contextlib.suppress(OSError):
            while source := select.select([host, daemon], [], [])[0][0]:
                if not (data := source.recv(65536)):
                    return
                (daemon if source is host else host).sendall(data[:budget])
                if (budget := budget - len(data)) <= 0:
                    self.cuts += 1
                    return
