"""Resolves trainer names to classes."""

from wayfare.errors import InputError
from wayfare.plugins import import_object
from wayfare.train.base import Trainer

TRAINERS = {
    "speaker": "wayfare.train.speaker.sft:SpeakerSftTrainer",
    "speaker-grpo": "wayfare.train.speaker.vt_grpo:VtGrpoTrainer",
    "cma": "wayfare.train.cma.trainer:CmaTrainer",
    "vlm": "wayfare.train.vlm.sft:VlmSftTrainer",
    "vlm-grpo": "wayfare.train.vlm.grpo:VlmGrpoTrainer",
    "ppo": "wayfare.train.ppo.trainer:PpoTrainer",
    "navillm": "wayfare.train.navillm.trainer:NavillmTrainer",
}


def get_trainer_class(name: str) -> type[Trainer]:
    """Return a built-in trainer's class, or a user's from its `module:Class`."""
    trainer_class = import_object(TRAINERS.get(name, name), "trainer", TRAINERS)
    if not (isinstance(trainer_class, type) and issubclass(trainer_class, Trainer)):
        raise InputError(f"trainer {name!r} is not a subclass of wayfare.train.Trainer..")
    return trainer_class
