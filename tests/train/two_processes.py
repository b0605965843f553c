"""Started by torchrun: trains each of the recipes that its test has pickled."""

import pickle
import sys
from pathlib import Path

from wayfare.train import train

for config in pickle.loads(Path(sys.argv[1]).read_bytes()):
    train(config)
