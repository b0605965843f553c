"""The fingerprint of the vision-language model that training starts from."""

from wayfare.models.model_files import fingerprint_model
from wayfare.models.vlm.trainable import SCRATCH, ModelConfig, TrainableVlm
from wayfare.utils.fingerprints import Fingerprint


def fingerprint_initial_vlm(config: ModelConfig, model: TrainableVlm) -> Fingerprint:
    """Hash the files of the initial model, its adapter and its geometry encoder."""
    if config.name != SCRATCH:
        return config.to_vlm_config().get_fingerprint()
    return fingerprint_model("geometry encoder", model.geometry.settings.encoder if model.geometry else "")
