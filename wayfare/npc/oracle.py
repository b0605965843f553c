"""The oracle, which answers questions from ground truth with a rule-based or LLM responder."""

from collections.abc import Iterable
from concurrent.futures import Future
from functools import lru_cache
from pathlib import Path

from wayfare.errors import InputError
from wayfare.language.scene_facts import SceneFacts
from wayfare.models.chat.client import USAGE_KEYS, open_chat
from wayfare.npc.answers import AnswerContext
from wayfare.npc.config import OracleConfig
from wayfare.npc.intent import classify_question
from wayfare.npc.query import OracleQuery, OracleReply
from wayfare.npc.responders import LlmResponder, respond_with_rules
from wayfare.tasks import Episode
from wayfare.utils.versioning import Payload

ORACLE_VERSION = 1
"""Increment this whenever the answer to some question changes."""
MAX_QUESTION_LENGTH = 2000
"""Questions are truncated to this many characters."""
_FACTS_CACHE_SIZE = 128


class Oracle:
    """Answers questions about an episode's target. Each question is answered independently of earlier turns.

    Args:
        config: Selects the responder. The default is rule-based.

    Raises:
        InputError: If the configured model cannot be reached or loaded.
    """

    def __init__(self, config: OracleConfig | None = None) -> None:
        self.config = config or OracleConfig()
        self.name = self.config.model or "rules"
        self._load_facts = lru_cache(_FACTS_CACHE_SIZE)(SceneFacts.load)
        self._responder = LlmResponder(open_chat(self.config)) if self.config.model else None

    def get_identity(self) -> Payload:
        """Return the settings that determine the answers, and the model's `fingerprint`. It contains no secrets."""
        if self._responder is None:
            return {"version": ORACLE_VERSION, "voice": "rules"}
        chat = self._responder.chat
        fingerprint = {f"oracle's {label}": value for label, value in chat.fingerprint.items()}
        return {"version": ORACLE_VERSION, "voice": "llm", **chat.identity, "fingerprint": fingerprint}

    def check_summary(self, summary: Path, episodes: Iterable[Episode]) -> None:
        """Raise InputError unless the directory `summary` has a valid scene summary with the episodes' targets."""
        objects = self._load_facts(summary).objects
        for episode in episodes:
            if not episode.targets:
                raise InputError(
                    f"Episode {episode.key} has no target object to ask about. Set the dialog budget to 0."
                )
            for index, target in enumerate(episode.targets):
                if target.id not in objects and not (index and target.bounds):
                    raise InputError(
                        f"{summary / 'object_dict.json'} has no object `{target.id}`, the `instance_id` of episode "
                        f"{episode.key}. Use the scene summary that was released with these episodes."
                    )

    def ask(self, question: str, query: OracleQuery) -> Future[OracleReply]:
        """Submit a question. A rule-based answer is ready at once. If a model fails, the future raises EpisodeError."""
        self.check_summary(query.summary, [query.episode])
        # A model's output can contain a lone surrogate, which cannot be encoded in a request.
        question = question[:MAX_QUESTION_LENGTH].encode(errors="replace").decode()
        facts = self._load_facts(query.summary)
        if self._responder:
            # Visibility must be rendered now, before the model has classified the question.
            return self._responder.ask(question, AnswerContext(query, facts, check_visibility=True))
        intent = classify_question(question)
        future: Future[OracleReply] = Future()
        future.set_result(
            respond_with_rules(intent, AnswerContext(query, facts, check_visibility=intent.kind == "disambiguation"))
        )
        return future

    def get_usage(self) -> dict[str, int]:
        """Return the counts of model `calls`, `cached` replies, tokens, and replies `overruled` by the rules."""
        if not self._responder:
            return dict.fromkeys((*USAGE_KEYS, "overruled"), 0)
        return self._responder.chat.get_usage() | {"overruled": self._responder.overruled}

    def close(self) -> None:
        """Cancel pending questions without waiting for them. This is idempotent."""
        if self._responder:
            self._responder.chat.close()
