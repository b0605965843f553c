"""Runs the real worker loop on a mock habitat-sim, to test process management without Habitat.

Agents never move, and each frame is filled with its pose's x coordinate. $FAULT, "METHOD COUNT crash|hang|raise",
injects a failure. $EVENT_LOG is a file that receives one line per process start, scene open and scene close.
"""

import collections
import importlib.util
import os
import signal
import sys
import time
from pathlib import Path
from unittest.mock import MagicMock

mock_habitat = MagicMock(Simulator=object, __version__=os.environ.get("VERSION", "0.3.1"))
sys.modules.update({"habitat_sim": mock_habitat, "habitat_sim.agent": mock_habitat, "magnum": mock_habitat})
del sys.argv[0]
spec = importlib.util.spec_from_file_location("worker", sys.argv[0])
worker = importlib.util.module_from_spec(spec)
spec.loader.exec_module(worker)
call_counts = collections.Counter()


def log_event(event):
    with Path(os.environ["EVENT_LOG"]).open("a") as log_file:
        print(os.getpid(), event, file=log_file)


def inject_fault(method):
    call_counts[method] += 1
    trigger, _, fault_type = os.environ.get("FAULT", "").rpartition(" ")
    if trigger == f"{method} {call_counts[method]}":
        print("last words [bold]", file=sys.stderr, flush=True)
        if fault_type == "hang":
            time.sleep(600)
        if fault_type == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        raise RuntimeError("no such thing")


class FakeAgent:
    def __init__(self, embodiment):
        pass

    def reset(self, pathfinder, position, rotation, goals):
        self.state = position, 0.0, 0.0, 5.0, False
        return self.state

    def step(self, action):
        inject_fault("step")
        return self.state


class FakeStage:
    def __init__(self, scene, sensors, device):
        inject_fault(f"device{device}")
        self._sensors = collections.defaultdict(lambda: self)
        self.agent = MagicMock()
        if scene != "NONE":
            log_event("open")

    def get_agent(self, index):
        return self.agent

    def draw_observation(self):
        inject_fault("draw")

    def get_observation(self):
        return worker.np.float32(self.agent.scene_node.translation[0])

    def close(self):
        log_event("close")


mock_habitat.Vector3 = MagicMock(side_effect=lambda *values: values)
worker.HabitatAgent = FakeAgent
worker.open_stage = FakeStage
worker.is_unlit = bool
log_event("start")
worker.main()
