"""Converts the model settings in a `run.json` that was stored before runs had fingerprints."""

from wayfare.models.loading import get_weight_stamps
from wayfare.utils.versioning import Payload


def migrate_model_identity(stored: Payload) -> Payload:
    """Return a run's stored identity with its `vlm` and `oracle` entries in the current form.

    Such a run knows its weights only by size and modification time. These stamps are removed if they still match the
    files, or if the hash of a checkpoint covers them. Otherwise they are kept, so that the run is refused.
    """
    migrated = dict(stored)
    if isinstance(stored.get("vlm"), dict):
        vlm = dict(stored["vlm"])
        names = filter(None, (vlm.get("model"), vlm.get("adapter")))
        is_hashed = stored.get("checkpoint") and not vlm.get("adapter")
        if is_hashed or vlm.get("weights") == [stamp for name in names for stamp in get_weight_stamps(name)]:
            vlm.pop("weights", None)
        migrated["vlm"] = vlm
    if isinstance(stored.get("oracle"), dict):
        oracle = dict(stored["oracle"])
        if "max_completion_tokens" in oracle:
            oracle["max_tokens"] = oracle.pop("max_completion_tokens")
        # A Hub revision is a string, which the current identity also has.
        if isinstance(oracle.get("revision"), list) and oracle["revision"] == get_weight_stamps(oracle["model"]):
            del oracle["revision"]
        migrated["oracle"] = oracle
    return migrated
