"""Runs the episodes of many sessions in one batched environment."""

import dataclasses
import io
import secrets
from collections.abc import Callable

import numpy as np
import orjson
from PIL import Image

from wayfare.actions import Ask, Chunk
from wayfare.agents.remote.wire import check_sensors_serializable, decode_action, encode_task, to_host_observations
from wayfare.envs import BaseEnvironment
from wayfare.envs.observations import get_slot_observation
from wayfare.envs.rewards import RewardFunction
from wayfare.envs.slot_state import SlotState
from wayfare.envs.types import ActionInput
from wayfare.errors import InputError
from wayfare.serving import messages
from wayfare.serving.service import Call, Service
from wayfare.tasks import Episode, Record
from wayfare.utils.versioning import Payload

MAX_CHUNK_LENGTH = 256
MAX_STATES_PER_SESSION = 256
MAX_EXTRAS_BYTES = 1 << 20
"""The limit on the extras of one episode, as JSON."""
_OBSERVATION_BATCH_SIZE = 16
"""Frames are sent while the next batch is rendered."""
_JPEG_QUALITY = 90
_STATUS_FIELDS = ("steps", "actions", "collided", "distance")


@dataclasses.dataclass
class _ActiveEpisode:
    image_format: str
    extras: dict[int, Payload] = dataclasses.field(default_factory=dict)
    extras_bytes: int = 0


class EnvService(Service):
    """Serves an environment, with one slot per session. The caller closes it.

    Args:
        env: The environment.
        reward: The reward of one action. A chunk's reward is the sum over its actions.
        store_record: Receives the record of each finished episode, or None to discard them.
    """

    name = "env"
    default_message_mb = 1

    def __init__(
        self, env: BaseEnvironment, reward: RewardFunction, store_record: Callable[[Record], None] | None
    ) -> None:
        sensors = [*(sensor.name for sensor in env.sensor_suite.cameras), *env.sensor_suite.terms]
        check_sensors_serializable(sensors)
        metadata = {"task": encode_task(env.task), "sensors": sensors, "episode_count": len(env.dataset.episodes)}
        super().__init__(env.slots, metadata)
        self._env = env
        self._reward = reward
        self._store_record = store_record
        self._episodes_by_key = {episode.key: episode for episode in env.dataset.episodes}
        self._color_sensors = [sensor.name for sensor in env.sensor_suite.cameras if sensor.output == "rgb"]
        self._active: dict[int, _ActiveEpisode] = {}
        self._states: dict[str, tuple[SlotState, _ActiveEpisode]] = {}
        self._state_ids: list[set[str]] = [set() for _ in range(env.slots)]
        self._unobserved: list[tuple[Call, float | None]] = []
        """The calls that await an observation, and the rewards of those that are steps."""

    def process_calls(self, calls: list[Call]) -> None:
        steps = []
        for call in calls:
            try:
                if isinstance(call.request, messages.Step):
                    steps.append((call, self._prepare_step(call.slot, call.request)))
                elif (reply := self._handle_request(call)) is not None:
                    call.respond(reply)
            except InputError as error:
                call.respond(error)
            except Exception as error:
                self._fail_episode(call, error)
        if steps:
            self._step(steps)
        unobserved = self._unobserved
        self._unobserved = []
        for start in range(0, len(unobserved), _OBSERVATION_BATCH_SIZE):
            self.flush_replies()
            self._send_observations(unobserved[start : start + _OBSERVATION_BATCH_SIZE])

    def _handle_request(self, call: Call) -> Payload | None:
        """Return the reply, or None if it awaits an observation."""
        slot = call.slot
        match call.request:
            case messages.ResetEnv(episode=reference, seed=seed, image_format=image_format):
                self._env.reset([slot], [self._find_episode(reference)], [seed])
                self._active[slot] = _ActiveEpisode(image_format)
            case messages.RestoreState(state=state_id, seed=new_seed, image_format=image_format):
                if state_id not in self._states:
                    raise InputError(f"state {state_id!r:.80} is unknown, or the session that saved it has ended.")
                state, saved = self._states[state_id]
                self._env.set_state([slot], [state], None if new_seed is None else [new_seed])
                self._active[slot] = _ActiveEpisode(image_format, dict(saved.extras), saved.extras_bytes)
            case messages.SaveState():
                return {"state": self._save_state(slot)}
            case messages.DeleteState(state=state_id):
                if state_id not in self._state_ids[slot]:
                    raise InputError(f"state {state_id!r:.80} is not one that this session has saved.")
                self._state_ids[slot].remove(state_id)
                del self._states[state_id]
                return {}
            case messages.ListEpisodes(offset=offset, count=count):
                episodes = self._env.dataset.episodes[offset : offset + count]
                rows = [{"key": item.key, "scene": item.scan, "instruction": item.instruction} for item in episodes]
                return {"episodes": rows}
            case _:
                self._active.pop(slot, None)
                while self._state_ids[slot]:
                    del self._states[self._state_ids[slot].pop()]
                return {}
        self._unobserved.append((call, None))
        return None

    def _find_episode(self, reference: str | int) -> Episode:
        episodes = self._env.dataset.episodes
        if isinstance(reference, int) and 0 <= reference < len(episodes):
            return episodes[reference]
        if isinstance(reference, str) and reference in self._episodes_by_key:
            return self._episodes_by_key[reference]
        raise InputError(
            f"episode must be an index in [0, {len(episodes) - 1}] or a key such as {episodes[0].key!r}, "
            f"got {reference!r:.80}."
        )

    def _get_active_episode(self, slot: int) -> _ActiveEpisode:
        if slot not in self._active:
            raise InputError("This session has no episode in progress. Call reset.")
        return self._active[slot]

    def _save_state(self, slot: int) -> str:
        active = self._get_active_episode(slot)
        if len(self._state_ids[slot]) >= MAX_STATES_PER_SESSION:
            raise InputError(f"A session may hold {MAX_STATES_PER_SESSION} states. Call delete_state.")
        state_id = secrets.token_hex(16)
        self._states[state_id] = self._env.get_state([slot])[0], dataclasses.replace(active, extras=dict(active.extras))
        self._state_ids[slot].add(state_id)
        return state_id

    def _prepare_step(self, slot: int, request: messages.Step) -> ActionInput:
        active = self._get_active_episode(slot)
        action = decode_action(request.action.tolist() if isinstance(request.action, np.ndarray) else request.action)
        chunk = action.actions if isinstance(action, Chunk) else action
        chunk = chunk if isinstance(chunk, list) else [chunk]
        if len(chunk) > MAX_CHUNK_LENGTH:
            raise InputError(f"A chunk may have {MAX_CHUNK_LENGTH} actions, got {len(chunk)}.")
        # The environment would wait for the answer before the next action, and so would every other session.
        if any(isinstance(item, Ask) for item in chunk[:-1]):
            raise InputError("A question must be the last action of its chunk.")
        if any(isinstance(item, Ask) and len(str(item.question)) > messages.MAX_TEXT_LENGTH for item in chunk[-1:]):
            raise InputError(f"A question may have {messages.MAX_TEXT_LENGTH:,} characters.")
        action_index = int(self._env.status["actions"][slot])
        active.extras.pop(action_index, None)  # They belong to an action that was refused.
        if request.extras is not None:
            try:
                encoded = orjson.dumps(request.extras, option=orjson.OPT_SERIALIZE_NUMPY)
            except TypeError as error:
                raise InputError(f"extras must be representable as JSON: {error}.") from None
            if active.extras_bytes + len(encoded) > MAX_EXTRAS_BYTES:
                raise InputError(f"The extras of an episode may total {MAX_EXTRAS_BYTES:,} bytes as JSON.")
            active.extras_bytes += len(encoded)
            active.extras[action_index] = orjson.loads(encoded)
        return action

    def _step(self, steps: list[tuple[Call, ActionInput]]) -> None:
        env = self._env
        rewards = np.zeros(env.slots)
        has_stepped = False
        try:
            slots = np.array([call.slot for call, _ in steps])
            for stepped_slots in env.iter_chunk_steps(slots, [action for _, action in steps]):
                has_stepped = True
                rewards[stepped_slots] += self._reward(env.status)[stepped_slots]
        except Exception as error:
            # Actions are validated before any slot moves, so the valid ones can be retried.
            is_refused = isinstance(error, InputError) and not has_stepped
            for step in steps:
                if not has_stepped and len(steps) > 1:
                    self._step([step])
                elif is_refused:
                    step[0].respond(error)
                else:
                    self._fail_episode(step[0], error)
            return
        for call, _ in steps:
            self._queue_observation(call, float(rewards[call.slot]))

    def _queue_observation(self, call: Call, reward: float) -> None:
        answer = self._env.dialog.pending_replies.get(call.slot)
        if answer is None:
            self._unobserved.append((call, reward))
        else:
            answer.add_done_callback(lambda _: self.events.put(lambda: self._unobserved.append((call, reward))))

    def _send_observations(self, batch: list[tuple[Call, float | None]]) -> None:
        try:
            observations = to_host_observations(self._env.observe([call.slot for call, _ in batch]))
        except Exception as error:
            for item in batch:
                if len(batch) > 1:
                    self._send_observations([item])
                else:
                    self._fail_episode(item[0], error)
            return
        for index, (call, reward) in enumerate(batch):
            call.respond(self._build_reply(call.slot, get_slot_observation(observations, index), reward))

    def _build_reply(self, slot: int, observation: Payload, reward: float | None) -> Payload:
        status = self._env.status
        if self._active[slot].image_format == "jpeg" and not self._env.task.on_graph:
            observation |= {name: _encode_jpeg(observation[name]) for name in self._color_sensors}
        info = {"episode": self._env.episodes[slot].key} | {name: status[name].item(slot) for name in _STATUS_FIELDS}
        reply = {"observation": observation, "info": info}
        if reward is None:
            return reply
        if not status["running"][slot]:
            record = self._env.record(slot)
            record.extras = self._active.pop(slot).extras
            info["metrics"] = record.metrics
            if self._store_record:
                self._store_record(record)
        return reply | {"reward": reward} | {name: status[name].item(slot) for name in ("terminated", "truncated")}

    def _fail_episode(self, call: Call, error: Exception) -> None:
        self._active.pop(call.slot, None)
        self.log_error(error)
        call.respond(error)


def _encode_jpeg(frame: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()
