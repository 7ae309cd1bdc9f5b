"""Holding an answer to its `--schema`."""

import json
import re

import jsonschema
from referencing import Registry
from referencing.exceptions import Unresolvable

from byway.agents.stops import Stopped
from byway.protocol.text import clip

_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL)


class Misfit(Exception):
    """The model may try again."""


class Schema:
    def __init__(self, text: str) -> None:
        try:
            schema = json.loads(text)
            kind = jsonschema.validators.validator_for(schema)
            kind.check_schema(schema)
        except (
            ValueError,
            TypeError,
            AttributeError,
            RecursionError,
            jsonschema.SchemaError,
        ) as error:
            problem = clip(str(getattr(error, "message", error)), 200)
            raise Stopped(f"its --schema is not a JSON Schema: {problem}") from None
        self._validator = kind(schema, registry=Registry())  # So that no `$ref` is fetched.

    def fit(self, answer: str) -> str:
        """The same value as plain JSON."""
        fenced = _FENCED.fullmatch(answer.strip())
        try:
            value = json.loads(fenced[1] if fenced else answer)
            plain = json.dumps(value, allow_nan=False)
            misfit = jsonschema.exceptions.best_match(self._validator.iter_errors(value))
        except (ValueError, RecursionError) as error:
            raise Misfit(f"it is not JSON ({error})") from None
        except Unresolvable as error:
            raise Stopped(f"its --schema refers to what it does not hold: {error}") from None
        if misfit:
            raise Misfit(clip(f"at {misfit.json_path}, {misfit.message}", 1000))
        return plain
