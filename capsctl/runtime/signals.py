"""Being told to stop: work finishes its step and saves. A second Ctrl-C stops it at once."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass

from capsctl.errors import Stopped

_may_handle = False


@dataclass
class StopRequest:
    signal_number: int = 0  # 0 while there is none


def _known(*names: str) -> list[int]:
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


def stop_signals() -> list[int]:
    """Ctrl-C, `kill`, Windows's Ctrl-Break, and a closed terminal unless `nohup` hides that."""
    hang_up = [n for n in _known("SIGHUP") if signal.getsignal(n) != signal.SIG_IGN]
    return _known("SIGINT", "SIGTERM", "SIGBREAK") + hang_up


@contextmanager
def handlers_allowed() -> Iterator[None]:
    """Only the command line may install them. A notebook's or a program's are its own."""
    global _may_handle
    _may_handle = threading.current_thread() is threading.main_thread()
    try:
        yield
    finally:
        _may_handle = False


def run_stoppable(work: Callable[[StopRequest], None], impatient: bool = True) -> None:
    """Under `torchrun`, one Ctrl-C can arrive twice, so its workers are not `impatient`."""
    request = StopRequest()
    if not _may_handle:
        return _in_a_thread(work, request)

    def handle(number: int, frame: object) -> None:
        if request.signal_number == number == signal.SIGINT and impatient:
            raise Stopped(number, "Stopped at once. The last checkpoint is unharmed.")
        if request.signal_number in (0, *_known("SIGPIPE")):  # that may only follow from the cause
            request.signal_number = number

    earlier = {n: signal.signal(n, handle) for n in stop_signals() + _known("SIGPIPE")}
    try:
        work(request)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _in_a_thread(work: Callable[[StopRequest], None], request: StopRequest) -> None:
    """Python raises KeyboardInterrupt in the main thread only, so it never tears a step here."""
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(work, request)
        try:
            while not job.done():
                try:
                    wait([job], timeout=0.1)
                except KeyboardInterrupt:
                    request.signal_number = signal.SIGINT
        finally:  # whatever else a host's handler raises, the thread must not train on
            request.signal_number = request.signal_number or signal.SIGTERM * (not job.done())
        job.result()
