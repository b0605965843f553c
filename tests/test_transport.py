"""The transport between two Python processes: message types, pipelining and cleanup."""

import ast
import math
import os
import select
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from wayfare import transport
from wayfare.transport import ChildError, ChildProcess

ECHO_SCRIPT = f"""
import runpy, sys, time
channel = runpy.run_path({transport.__file__!r})["connect_to_parent"]()
while True:
    message = channel.receive()
    channel.send(message)
    if isinstance(message, str):
        print("last message:", message, flush=True)
        time.sleep(600) if message == "hang" else sys.exit(3)
"""


def start_echo_process(**options):
    return closing(ChildProcess([sys.executable, "-c", ECHO_SCRIPT], **options))


def test_messages_round_trip():
    generator = np.random.default_rng(0)
    with start_echo_process() as child:
        child.send([None, "é", b"\0\1", b"", math.inf, np.float32(0.1), (1, 2), Path("a"), {"key": np.int64(2**62)}])
        expected = [None, "é", b"\0\1", b"", math.inf, float(np.float32(0.1)), [1, 2], "a", {"key": 2**62}]
        assert child.receive() == expected
        for shape in [(), (0, 3), (5,), (100, 70), (480, 640, 3), (200, 200)]:
            arrays = [generator.uniform(0, 9, shape).astype(dtype).T for dtype in ("u1", "f4", ">i8", "?")]
            child.send(arrays)
            for received, sent in zip(child.receive(), arrays, strict=True):
                np.testing.assert_array_equal(received, sent, strict=True)
                assert received.flags.writeable
        for value in (np.array([None]), {1}):
            with pytest.raises(TypeError, match="cannot contain"):
                child.send(value)


def test_unread_arrays_are_not_overwritten():
    with start_echo_process() as child:
        for index in range(3):
            child.send(np.full(20_000, index, np.uint8))
        assert [set(child.receive()) for _ in range(3)] == [{0}, {1}, {2}]


@pytest.mark.parametrize(("message", "expected"), [("exit", "exited with status 3"), ("hang", "timed out after 0.5")])
def test_exit_and_timeout_are_reported_with_output(message, expected):
    with start_echo_process() as child:
        child.send(message)
        child.receive()
        child.timeout = 0.5 if message == "hang" else None
        with pytest.raises(ChildError, match=f"(?s){expected}.*last message: {message}"):
            child.receive()
        assert child.process.poll() is not None


def test_busy_child_exits_when_parent_is_killed():
    script = f"""
import os, runpy, sys
transport = runpy.run_path({transport.__file__!r})
child = transport["ChildProcess"]([sys.executable, "-c", sys.argv[1]], capture_output=False)
child.send("hang")
child.receive()
os.kill(os.getpid(), 9)
"""
    with subprocess.Popen([sys.executable, "-c", script, ECHO_SCRIPT], stdout=subprocess.PIPE) as parent:
        assert parent.wait() == -signal.SIGKILL
        # The pipe reaches end of file only after the child, which inherited it, has exited.
        while select.select([parent.stdout], [], [], 60)[0]:
            if not os.read(parent.stdout.fileno(), 4096):
                return
        pytest.fail("The child process is still running.")


def test_module_is_standalone_python_3_8():
    tree = ast.parse(Path(transport.__file__).read_text(), feature_version=(3, 8))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    roots = {(getattr(node, "module", None) or node.names[0].name).partition(".")[0] for node in imports}
    assert roots - sys.stdlib_module_names == {"numpy"}
