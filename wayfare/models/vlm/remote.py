"""A vision-language model behind any OpenAI-compatible endpoint, such as vLLM."""

import asyncio
import base64
import re
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from wayfare.errors import EpisodeError
from wayfare.models.chat.client import ChatClient
from wayfare.models.chat.credentials import is_loopback, resolve_credentials
from wayfare.models.chat.endpoint import ChatEndpoint
from wayfare.models.completions import Message
from wayfare.models.resizing import to_numpy
from wayfare.models.vlm.base import Vlm, mark_truncated
from wayfare.models.vlm.config import VlmConfig
from wayfare.models.vlm.messages import ContentPart, Picture, Turn, to_chat_messages
from wayfare.utils.fingerprints import Fingerprint

# A server parses special tokens in text but does not list them. These are Qwen's, Llama's, Gemma's and SmolVLM's.
_SPECIAL_TOKEN_PATTERN = re.compile(
    r"<(?=\|(?:im_\w+|endoftext|\w+_(?:pad|of_text|id)|(?:vision|box|quad|object_ref)_\w+|image)\|>"
    r"|(?:image|image_soft_token|(?:start|end)_of_\w+|fake_token_around_image|global-img|row_\d_col_\d|bos|eos)>)"
)
_COMPRESSED_PNG = (cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP)
_UNCOMPRESSED_PNG = (cv2.IMWRITE_PNG_COMPRESSION, 0, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)
"""For a server on this machine, where compressing an image takes longer than sending twice the bytes."""


class RemoteVlm(Vlm):
    """Sends chats concurrently. Images are sent as PNG, so that the model receives the same pixels as in process."""

    def __init__(self, config: VlmConfig, max_images: int) -> None:
        self._config = config
        self._url_cache: WeakKeyDictionary[Picture, str] = WeakKeyDictionary()
        chat_config = config.to_chat_config()
        host = urlsplit(resolve_credentials(chat_config).url).hostname or ""
        self._png_options = _UNCOMPRESSED_PNG if is_loopback(host) else _COMPRESSED_PNG
        # A model may take no images, and a server may limit their number.
        image_part = _build_image_part(_encode_data_url(np.full((64, 64, 3), 128, np.uint8), _COMPRESSED_PNG))
        check_message = {"role": "user", "content": [*[image_part] * max_images, {"type": "text", "text": "Say OK."}]}
        self._client = ChatClient(ChatEndpoint(chat_config, "max_new_tokens", [check_message]), chat_config)

    def get_fingerprint(self) -> Fingerprint:
        return self._client.fingerprint

    def reply(self, chats: Sequence[tuple[Hashable, Sequence[Turn]]]) -> list[Future[str]]:
        return [self._client.run_coroutine(self._request_reply(tuple(turns))) for _, turns in chats]

    async def _request_reply(self, turns: Sequence[Turn]) -> str:
        completion = await self._client.request_completion(await asyncio.to_thread(self._build_messages, turns))
        if completion.is_truncated and not completion.problem:
            return mark_truncated(completion.answer, self._config)
        if problem := completion.find_problem("max_new_tokens"):
            raise EpisodeError(f"Model {self._config.model} {problem}.")
        return completion.answer

    def _build_messages(self, turns: Sequence[Turn]) -> list[Message]:
        messages = to_chat_messages(
            turns, lambda text: _SPECIAL_TOKEN_PATTERN.sub("<\N{ZERO WIDTH SPACE}", text), self._get_image_part
        )
        for message in messages:
            # Some servers take a list of parts from the user only.
            if [part["type"] for part in message["content"]] == ["text"]:
                message["content"] = message["content"][0]["text"]
        return messages

    def _get_image_part(self, image: Picture) -> ContentPart:
        if image not in self._url_cache:
            image.pixels = to_numpy(image.pixels)
            self._url_cache[image] = _encode_data_url(image.pixels, self._png_options)
        return _build_image_part(self._url_cache[image])

    def get_usage(self) -> dict[str, int]:
        return {name: count for name, count in self._client.get_usage().items() if name != "cached"}

    def close(self) -> None:
        self._client.close()


def _build_image_part(url: str) -> ContentPart:
    return {"type": "image_url", "image_url": {"url": url}}


def _encode_data_url(pixels: np.ndarray, png_options: Sequence[int]) -> str:
    png = cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), png_options)[1]
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
