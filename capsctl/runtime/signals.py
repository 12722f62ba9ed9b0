"""Ctrl-C and SIGTERM: the first has the loop save and stop; a second Ctrl-C stops at once."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from capsctl.errors import Stopped


@dataclass
class StopRequest:
    signal_number: int = 0  # 0 while there is none


@contextmanager
def deferred_signals(impatient: bool = True) -> Iterator[StopRequest]:
    """Under `torchrun`, one Ctrl-C can arrive twice, so its workers are not `impatient`."""
    request = StopRequest()

    def handle(number: int, frame: object) -> None:
        if request.signal_number and number == signal.SIGINT and impatient:
            raise Stopped(number, "Stopped at once. The last checkpoint is unharmed.")
        request.signal_number = request.signal_number or number

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    earlier = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
