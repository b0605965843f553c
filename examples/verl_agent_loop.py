"""A multi-turn verl agent loop that navigates in `wayfare serve env`.

Copy this file and `wayfare/client.py`, as `wayfare_client.py`, to a directory on verl's PYTHONPATH. Set
`actor_rollout_ref.rollout.agent.agent_loop_config_path` to a YAML file with:

    - name: wayfare
      _target_: verl_agent_loop.NavigationAgentLoop
      url: ws://127.0.0.1:8765

Each row of the dataset has `agent_name` "wayfare", and `extra_info` with an `episode` from `list_episodes`.
"""

import asyncio
import io
import re
from typing import Any
from uuid import uuid4

from PIL import Image
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput
from wayfare_client import EnvClient

ACTION_IDS = {"stop": 0, "forward": 1, "left": 2, "right": 3}
PROMPT = "Follow this route: {}\nReply with up to four of: forward, left, right, stop."


def parse_actions(text: str) -> list[int]:
    """Return the first four actions that a reply names. A reply with none turns left."""
    names = re.findall(rf"\b({'|'.join(ACTION_IDS)})\b", text.lower())
    return [ACTION_IDS[name] for name in names[:4] or ["left"]]


def build_user_turn(observation: dict[str, Any], text: str) -> tuple[dict[str, Any], Image.Image]:
    """Return a chat message with the observation's frame, and that frame."""
    image = Image.open(io.BytesIO(observation["rgb"])).convert("RGB")
    return {"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": text}]}, image


class NavigationAgentLoop(AgentLoopBase):
    """Runs one episode. Each turn shows a frame and executes a chunk, and the score is the sum of the rewards."""

    merges_context_messages = True

    def __init__(self, *args: Any, url: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.url = url

    async def run(self, sampling_params: dict[str, Any], **kwargs: Any) -> AgentLoopOutput:
        self._assert_mm_supported(True)
        with await asyncio.to_thread(EnvClient, self.url) as env:
            return await self._run_episode(env, kwargs["extra_info"]["episode"], sampling_params)

    async def _run_episode(self, env: EnvClient, episode: str, sampling_params: dict[str, Any]) -> AgentLoopOutput:
        observation = (await asyncio.to_thread(env.reset, episode, image_format="jpeg"))["observation"]
        message, image = build_user_turn(observation, PROMPT.format(observation["instruction"]))
        messages = [message]
        images = [image]
        token_ids = await self.ct_build_initial_tokens(messages, images=images)
        mask: list[int] = []
        logprobs: list[float] | None = []
        request_id = uuid4().hex
        response_length = self.rollout_config.response_length
        processor_kwargs = self._get_mm_processor_kwargs()
        score = 0.0
        while True:
            output = await self.server_manager.generate(
                request_id=request_id,
                prompt_ids=token_ids,
                sampling_params=sampling_params,
                image_data=images,
                mm_processor_kwargs=processor_kwargs,
            )
            merged, mask, logprobs = await self.ct_merge_assistant_token(
                token_ids, output.token_ids, mask, logprobs if output.log_probs else None, output.log_probs or None
            )
            token_ids = merged.token_ids
            text = self.tokenizer.decode(output.token_ids, skip_special_tokens=True)
            messages.append({"role": "assistant", "content": text})
            reply = await asyncio.to_thread(env.step, parse_actions(text), {"words": text})
            score += reply["reward"]
            if reply["terminated"] or reply["truncated"]:
                break
            message, image = build_user_turn(reply["observation"], "Continue.")
            merged, next_mask, next_logprobs = await self.ct_merge_context_msg(
                messages, [*messages, message], token_ids, mask, logprobs
            )
            # An image's tokens cannot be truncated, so a turn that does not fit is dropped whole.
            if len(next_mask) >= response_length:
                break
            messages.append(message)
            images.append(image)
            token_ids = merged.token_ids
            mask = next_mask
            logprobs = next_logprobs
        prompt_length = len(token_ids) - len(mask)
        return AgentLoopOutput(
            prompt_ids=token_ids[:prompt_length],
            response_ids=token_ids[prompt_length:][:response_length],
            response_mask=mask[:response_length],
            response_logprobs=logprobs[:response_length] if logprobs else None,
            multi_modal_data={"images": images},
            mm_processor_kwargs=processor_kwargs,
            reward_score=score,
            num_turns=len(messages),
            metrics={},
            extra_fields={**output.extra_fields, "turn_scores": [], "tool_rewards": []},
        )
