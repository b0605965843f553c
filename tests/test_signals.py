"""Child processes exit with their parent."""

import subprocess
import sys

PARENT_SOURCE = """
import multiprocessing, os, signal, time
from concurrent.futures import ProcessPoolExecutor
from wayfare.utils.signals import initialize_child
context = multiprocessing.get_context("fork")
executor = ProcessPoolExecutor(1, context, initializer=initialize_child, initargs=(os.getpid(),))
executor.submit(os.getpid).result()
executor.submit(time.sleep, 120)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_child_exits_after_its_parent_is_killed():
    # The output pipe closes only when the child has exited too.
    assert subprocess.run([sys.executable, "-c", PARENT_SOURCE], capture_output=True, timeout=60).returncode == -9
