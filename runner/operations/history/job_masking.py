"""Masks a job's payload, cursor and result for display. What is stored, and what a run gets, is never masked."""

import json
import os
import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from runner.catalog.environment.masking import masked, without_named_values
from runner.model.job import Job
from runner.model.patterns import lazy_pattern
from runner.model.secrets import MASK, SHORTEST_SECRET, has_secret_name
from runner.model.settings import Settings
from runner.model.task import Origin, Source, Task, TaskSpec

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_JSON_TOKEN = lazy_pattern(rf"(?P<string>{_STRING})(?P<colon>\s*+:)?|(?P<number>-?\d[\d.eE+-]*+)|[][{{}},]")
# A search is far quicker if its pattern begins with a fixed character, so these two read the text from its end.
_KEY_BACKWARDS = re.compile(r':(?=\s*+"([^"]*+)")')
_ASSIGNED_BACKWARDS = re.compile(r"=([\w-]++)")
_LONG_TEXT = 20_000
_JSON_START = lazy_pattern(r'(?:json:)?(?=\s*+[\[{"])')


def spec_for_masking(settings: Settings, name: str, task: Task | None) -> TaskSpec:
    """A deleted task's jobs are masked with the variables that a script of its name would get."""
    root = settings.tasks or settings.state
    return task.spec if task else TaskSpec(name, Source(Origin.SCRIPT, root, os.path.join(root, name)))


class JobMask:
    """For the jobs of one task. `declared` holds the names in its @secret tags."""

    def __init__(self, secrets: Iterable[str], declared: Collection[str] = ()) -> None:
        self._secrets, self._declared = list(secrets), declared
        self._is_secret = lru_cache(10_000)(lambda name: name in declared or has_secret_name(name.replace("-", "_")))

    def job(self, job: Job) -> Job:
        texts = job.cursor, job.name, job.key, job.error
        if (shown := self.texts(texts)) is not texts:
            job = job._replace(cursor=shown[0], name=shown[1], key=shown[2], error=shown[3])
        payload = job.payload and self.document(job.payload)
        return job if payload is job.payload else job._replace(payload=payload)

    def document(self, text: str) -> str:
        """A payload or a result. It stays valid JSON."""
        return text if self._is_plain_json(text) else self._json(text)

    def documents(self, texts: Sequence[str | None]) -> Sequence[str | None]:
        """As `document`, with one quick test for them all."""
        if self._is_plain_json(", ".join(filter(None, texts))):
            return texts
        return [text and self.document(text) for text in texts]

    def texts(self, texts: Sequence[str | None]) -> Sequence[str | None]:
        """Likewise for names, errors and other free text."""
        joined = "\n".join(filter(None, texts))
        if not joined or ("\\" not in joined and self._is_plain(joined)):
            return texts
        shown = {text: self._text(text) for text in set(texts) if text}
        return [text and shown[text] for text in texts]

    def _is_plain_json(self, document: str) -> bool:
        if "\\" not in document:
            return self._is_plain(document)
        if '\\"' in document or "\\u0022" in document:  # A string with quotes in it may itself be JSON.
            return False
        escaped = document.replace('"', '\\"')
        return self._is_plain(json.loads(f'"{escaped}"', strict=False))  # Read as one string, it loses its escapes.

    def _is_plain(self, text: str) -> bool:
        """A quick test that most jobs pass, for a text without escapes. If it is true, there is nothing to mask."""
        backwards = text[::-1]
        names = {*_keys_in(backwards), *_ASSIGNED_BACKWARDS.findall(backwards)}
        return not (
            any(self._is_secret(name[::-1]) for name in names)
            or any(secret in text for secret in self._secrets)
            or ("@" in text and masked(text, ()) != text)
        )

    def _text(self, text: str) -> str:
        """Free text, which may itself be JSON: a cursor, or a webhook's body inside a payload."""
        if (start := _JSON_START.match(text)) and _is_json(document := text[start.end() :]):
            return start[0] + self._json(document)
        return without_named_values(masked(text, self._secrets), self._is_secret)

    def _json(self, document: str) -> str:
        """It replaces single tokens, so the result is valid JSON and every other number keeps its digits."""
        enclosing = [False]  # For each open array or object, whether it is under a secret key.
        is_under_secret_key, key = False, ""

        def replaced(token: re.Match[str]) -> str:
            nonlocal is_under_secret_key, key
            if token["string"]:
                value = json.loads(token["string"])
                if token["colon"]:
                    is_under_secret_key, key = enclosing[-1] or self._is_secret(value), value
                shown = MASK if value and is_under_secret_key and not token["colon"] else self._text(value)
                return token[0] if shown == value else json.dumps(shown) + (token["colon"] or "")
            if number := token["number"]:
                may_be_secret = len(number) >= SHORTEST_SECRET or key in self._declared
                is_secret = number in self._secrets or (is_under_secret_key and may_be_secret)
                return json.dumps(MASK) if is_secret else number
            if token[0] in "[{":
                enclosing.append(is_under_secret_key)
            elif token[0] in "]}":
                enclosing.pop()
            is_under_secret_key = enclosing[-1]
            return token[0]

        return _JSON_TOKEN.sub(replaced, document)


def _keys_in(backwards: str) -> list[str]:
    """Thousands of payloads mostly have the same keys, and passing over those takes a third of the time."""
    if len(backwards) < _LONG_TEXT or not (usual := sorted(set(_KEY_BACKWARDS.findall(backwards, 0, 1000)))):
        return _KEY_BACKWARDS.findall(backwards)
    return usual + re.findall(rf':(?=\s*+"(?!(?:{"|".join(map(re.escape, usual))})")([^"]*+)")', backwards)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
