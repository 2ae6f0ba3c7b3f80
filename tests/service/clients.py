"""Many clients at once, each on a thread."""

import contextlib
import http.client
import threading
from concurrent.futures import ThreadPoolExecutor


@contextlib.contextmanager
def clients(count, ask):
    """Each calls `ask(number, turn, connections)` until the block ends or it returns False."""
    stop = threading.Event()

    def loop(number):
        with contextlib.ExitStack() as stack:
            state = {"stack": stack}
            for turn in range(100_000):
                if stop.is_set() or ask(number, turn, state) is False:
                    return

    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(loop, number) for number in range(count)]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


def connection_in(state, server):
    if "connection" not in state:
        connection = http.client.HTTPConnection(*server.address, timeout=60)
        state["connection"] = state["stack"].enter_context(contextlib.closing(connection))
    return state["connection"]
