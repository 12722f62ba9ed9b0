"""Being told to stop: work finishes its step and saves. A second Ctrl-C stops it at once."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass

from capsctl.errors import Stopped, exits_refused

_may_install_handlers = False


@dataclass
class StopRequest:
    """A flag that a signal sets, and that long work looks at between its steps."""

    signal_number: int = 0  # 0 while there is none


def _signal_numbers(*names: str) -> list[int]:
    """Return the numbers of those of the named signals that this system has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


def stop_signals() -> list[int]:
    """Return the signals that ask a program to stop.

    Those are Ctrl-C, `kill`, Windows's Ctrl-Break, and a closed terminal unless `nohup` hides that.
    """
    numbers = _signal_numbers("SIGINT", "SIGTERM", "SIGBREAK")
    for hang_up in _signal_numbers("SIGHUP"):
        if signal.getsignal(hang_up) != signal.SIG_IGN:
            numbers.append(hang_up)
    return numbers


@contextmanager
def handlers_allowed() -> Iterator[None]:
    """Let `run_stoppable` install signal handlers, for the length of the block.

    Only the command line allows it. In a notebook or another program, the handlers are the host's.
    """
    global _may_install_handlers
    _may_install_handlers = threading.current_thread() is threading.main_thread()
    try:
        yield
    finally:
        _may_install_handlers = False


def run_stoppable(work: Callable[[StopRequest], None], impatient: bool = True) -> None:
    """Call `work` with a `StopRequest` that is set when the user asks to stop.

    If `impatient`, a second Ctrl-C does not wait for the work to notice. The workers of `torchrun`
    are not impatient, as one Ctrl-C can reach them twice.
    """
    request = StopRequest()
    work = exits_refused()(work)
    if not _may_install_handlers:
        _run_in_a_thread(work, request)
        return
    broken_pipe = _signal_numbers("SIGPIPE")

    def handle(number: int, frame: object) -> None:
        is_second_ctrl_c = number == signal.SIGINT and request.signal_number == signal.SIGINT
        if is_second_ctrl_c and impatient:
            raise Stopped(number, "Stopped at once. The last checkpoint is unharmed.")
        # The first signal is the one reported, unless it was a broken pipe: that may only mean
        # that the real cause reached the program that reads our output first.
        if request.signal_number == 0 or request.signal_number in broken_pipe:
            request.signal_number = number

    earlier_handlers = {}
    for number in stop_signals() + broken_pipe:
        earlier_handlers[number] = signal.signal(number, handle)
    try:
        work(request)
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


def _run_in_a_thread(work: Callable[[StopRequest], None], request: StopRequest) -> None:
    """Run `work` in another thread, and turn a KeyboardInterrupt into a request to stop.

    Python raises KeyboardInterrupt in the main thread only, so it cannot break off a step halfway.
    """
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(work, request)
        try:
            while not job.done():
                try:
                    wait([job], timeout=0.1)
                except KeyboardInterrupt:
                    request.signal_number = signal.SIGINT
        finally:  # whatever else a host's handler raises, the thread must not train on
            if not job.done() and request.signal_number == 0:
                request.signal_number = signal.SIGTERM
        job.result()
