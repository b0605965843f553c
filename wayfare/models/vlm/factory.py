"""Opens a local or remote vision-language model. Each kind imports its own extra."""

from wayfare.models.vlm.base import Vlm
from wayfare.models.vlm.config import VlmConfig
from wayfare.plugins import require_extra


def open_vlm(config: VlmConfig, max_images: int = 2) -> Vlm:
    """Load a model, or connect to its endpoint.

    Args:
        config: The model, and where it runs.
        max_images: The maximum number of images in one chat. The endpoint check sends that many.

    Returns:
        The model, which the caller must close.

    Raises:
        InputError: The model cannot be loaded, or the endpoint check fails.
    """
    if config.base_url:
        with require_extra("llm"):
            from wayfare.models.vlm.remote import RemoteVlm

            return RemoteVlm(config, max_images)
    with require_extra("models"):
        from wayfare.models.vlm.async_engine import open_local_vlm

        return open_local_vlm(config)
