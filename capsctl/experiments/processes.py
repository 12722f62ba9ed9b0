"""Runs a command line of capsctl in a process of its own, and adds its output to a file.

Importing takes longer than a short training. So on Linux, the command line forks its runs from one
process that has done the imports. A program that calls capsctl gets new processes instead, as a
fork server would run that program's main module again.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from capsctl.runtime.allocator import owns_process

IMPORTS = [
    "capsctl.cli.main",
    "capsctl.commands.fit",
    "capsctl.commands.resuming",
    "capsctl.figures.charts",
    "capsctl.figures.pictures",
    "capsctl.ops.backends.numba.launch",
    "sklearn.metrics",
    "sklearn.model_selection",
    "torch._dynamo",  # which PyTorch's optimisers import
]


@cache
def _fork_server() -> Any:
    """Start the process that does the imports, and give the context that forks from it."""
    from multiprocessing import forkserver

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(IMPORTS)
    # The server inherits this, so that it prints no traceback on Ctrl-C.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    forkserver.ensure_running()
    signal.signal(signal.SIGINT, handler)
    context.Process().start()  # waits for the imports, so a stop meanwhile leaves no run behind
    return context


def _in_the_fork(arguments: list[str], log: Path, environment: dict[str, str]) -> None:
    """Run a command line in a forked process, as if that had just been started for it."""
    import torch

    with log.open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    os.environ.update(environment)
    if threads := environment.get("OMP_NUM_THREADS"):  # it was read at the import
        torch.set_num_threads(int(threads))
    sys.argv[1:] = arguments
    runpy.run_module("capsctl", run_name="__main__")


class Forked:
    """A forked run, with those methods of `subprocess.Popen` that a sweep uses."""

    def __init__(self, arguments: list[str], log: Path, environment: dict[str, str]) -> None:
        self._process = _fork_server().Process(
            target=_in_the_fork, args=(arguments, log, environment)
        )
        self._process.start()

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self) -> int:
        self._process.join()
        return self._process.exitcode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self._process.pid, number)


Process = Forked | subprocess.Popen[bytes]


def start(arguments: list[str], log: Path, environment: dict[str, str]) -> Process:
    """Start a command line, with `environment` added to this process's own."""
    if sys.platform == "linux" and owns_process():
        return Forked(arguments, log, environment)
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-m", "capsctl", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | environment,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
