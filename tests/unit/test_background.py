import os
import threading
import time

from noeta_sandbox.integrations.noeta.background import Background, delaying_forks
from tests.support.processes import result_of, say


def fork_during_a_locked_call():
    library_lock, taken = threading.Lock(), threading.Event()

    def call():
        with delaying_forks(), library_lock:
            taken.set()
            time.sleep(0.2)

    Background().submit(call, on_failure="")
    taken.wait()
    if not (child := os.fork()):
        os._exit(library_lock.locked())
    say(os.waitpid(child, 0)[1])


def test_a_child_inherits_no_lock_that_the_thread_had_taken():
    assert result_of(fork_during_a_locked_call) == 0
