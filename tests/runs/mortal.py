"""An agent for workers to run, which leaves a note of its process and meets a chosen fate."""

import os
import signal
import time
from pathlib import Path

from wayfare.agents.baselines import RandomAgent


class Mortal(RandomAgent):
    """The first of them to begin its twelfth episode dies, raises or hangs. None acts until `company` have started."""

    def __init__(self, notes, fate="die", company=1):
        super().__init__()
        self.notes, self.fate, self.company, self.episodes = Path(notes), fate, company, 0
        (self.notes / f"{os.getpid()}.gpu").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", ""))

    def reset(self, slot, seed):
        super().reset(slot, seed)
        while len(list(self.notes.glob("*.gpu"))) < self.company:
            time.sleep(0.02)
        self.episodes += 1
        if self.episodes == 12 and self.is_first():
            {
                "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
                "lose_actor": lambda: (os.kill(os.getppid(), signal.SIGKILL), time.sleep(600)),
                "raise": lambda: 1 / 0,
                "hang": lambda: time.sleep(600),
            }[self.fate]()

    def is_first(self):
        try:
            (self.notes / "met").mkdir()
        except FileExistsError:
            return False
        return True

    def usage(self):
        return {"episodes": self.episodes}

    def close(self):
        (self.notes / f"{os.getpid()}.closed").touch()
