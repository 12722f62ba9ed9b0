"""The command line's threads spin on a quiet machine, and sleep on a crowded one."""

import os
import subprocess
import sys

import psutil
import pytest

from capsctl.runtime import idle_threads

SETTINGS = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the switch is GNU OpenMP's")

CROWD_AND_LEAVE = """
import os, time
from capsctl.runtime import idle_threads
from capsctl.runtime.allocator import allow_tuning

allow_tuning()
idle_threads.choose_how_threads_wait()

import psutil, torch
from capsctl.config.schema import RuntimeConfig
from capsctl.runtime.devices import set_up

def wait_for_threads(count):
    while psutil.Process().num_threads() != count:
        time.sleep(0.01)

crowded = False
idle_threads._is_crowded = lambda threads: time.sleep(0.01) or crowded
set_up(RuntimeConfig(device="cpu", threads=2))
numbers = torch.rand(1_000_000)
quiet_sum, quiet_threads = numbers.sum(), psutil.Process().num_threads()
for _ in range(2):
    crowded = True
    wait_for_threads(quiet_threads + len(os.sched_getaffinity(0)) + 1)
    assert torch.get_num_threads() == 2 and numbers.sum() == quiet_sum
    crowded = False
    wait_for_threads(quiet_threads)
"""


@linux_only
def test_the_extra_team_comes_and_goes_with_the_crowd_and_changes_no_sum():
    environment = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    command = [sys.executable, "-c", CROWD_AND_LEAVE]
    subprocess.run(command, env=environment, check=True, timeout=120)


@linux_only
@pytest.mark.parametrize(
    ("percentages", "own_load", "threads", "crowded"),
    [
        ([100, 100, 100, 0], 3.0, 3, False),  # all of it is ours
        ([100, 100, 100, 0], 2.9, 3, False),  # a little is another's
        ([100, 100, 100, 0], 2.0, 3, True),
        ([100, 100, 100, 0], 2.0, 2, False),  # the other program has a core to itself
        ([100, 100, 100, 100], 3.0, 3, False),  # it runs on a core that we may not use
    ],
)
def test_only_other_programs_on_our_cores_make_a_crowd(
    monkeypatch, percentages, own_load, threads, crowded
):
    clock = iter([0, own_load * idle_threads._WATCHED_SECONDS])
    monkeypatch.setattr(idle_threads.time, "process_time", lambda: next(clock))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2})
    monkeypatch.setattr(psutil, "cpu_percent", lambda seconds, percpu: percentages)
    assert idle_threads._is_crowded(threads) == crowded


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_of_the_users_is_kept_alone(monkeypatch, name):
    monkeypatch.setattr(os, "environ", {name: "7"})
    idle_threads.choose_how_threads_wait()
    assert os.environ == {name: "7"}
