"""The models that a node can serve: those of its config, or else the one in its environment."""

import os
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from byway.files.secrets import Secrets, check_secret_name
from byway.files.toml import suggestion
from byway.protocol.agents import ANY_MODEL, Model, Served
from byway.protocol.errors import BywayError
from byway.protocol.limits import MODELS_MAX, TEXT_CHARS_MAX

DEFAULT_NAME = "default"
DEFAULT_ID = "claude-sonnet-5-6"
KEY_VARIABLE, URL_VARIABLE = "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"
CONTEXT_TOKENS_MIN = 2048
_KEY_HINT = 'keep the key with `byway secret set NAME`, and write secret = "NAME"'


def read_models(tables: object) -> dict[str, Model]:
    """`[models.NAME]`, with the default one first."""
    if not (isinstance(tables, dict) and all(isinstance(t, dict) for t in tables.values())):
        raise BywayError("each model needs a table of its own", "write [models.NAME], then its id")
    if len(tables) > MODELS_MAX:
        raise BywayError(f"more than {MODELS_MAX} are given", "drop some")
    names = sorted(tables, key=lambda name: name != DEFAULT_NAME)
    return {name: _model(name, tables[name]) for name in names}


def _model(name: str, table: dict[str, object]) -> Model:
    for key in table:
        if key in ("key", "api_key"):
            raise BywayError(f"{name}: a key does not belong in this file", _KEY_HINT)
        if key not in Model.__struct_fields__:
            raise BywayError(
                f"{name}: unknown key {key!r}; {suggestion(key, Model.__struct_fields__)}"
            )
    try:
        model = msgspec.convert({"id": name, **table}, Model, strict=False)
        url = urlsplit(model.base_url.strip())
        reachable = bool(url.hostname) and url.port != 0 and " " not in url.netloc
    except (msgspec.ValidationError, ValueError) as error:
        raise BywayError(f"{name}: {error}") from None
    prices = [getattr(model, key) for key in table if key.endswith("_price")]
    faults = {
        "base_url must start with http:// or https://": url.scheme not in ("http", "https"),
        "base_url must name a host": not reachable,
        "base_url must hold no user, password or query": "@" in url.netloc or bool(url.query),
        "its id is empty": not model.id.strip(),
        "a price must be from 0 to a million": not all(0 <= price <= 1e6 for price in prices),
        "give both input_price and output_price": bool(prices) and not model.priced,
        f"context must be at least {CONTEXT_TOKENS_MIN}": model.context < CONTEXT_TOKENS_MIN,
        "max_output must be at least 1": model.max_output < 1,
        "its name or id is too long": max(len(name), len(model.id)) > TEXT_CHARS_MAX,
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        raise BywayError(f"{name}: {fault}")
    try:
        if model.secret:
            check_secret_name(model.secret)
    except BywayError:  # It may be the key itself, which must not be repeated in a log.
        raise BywayError(f"{name}: secret takes a name, such as MODEL_KEY", _KEY_HINT) from None
    return replace(model, base_url=_base(url.geturl()))


def _base(url: str) -> str:
    """The SDK adds the rest of the path."""
    return url.rstrip("/").removesuffix("/v1/messages").removesuffix("/v1")


def served(models: dict[str, Model]) -> list[Served]:
    if models:
        return [Served([name, m.id], m.secret, m.priced) for name, m in models.items()]
    in_environment = os.environ.get(KEY_VARIABLE) or os.environ.get(URL_VARIABLE)
    return [Served([ANY_MODEL])] if in_environment else []


def choose(
    models: dict[str, Model], secrets: Secrets, wanted: str, *, priced: bool
) -> tuple[Model, bytes]:
    """A model and its key."""
    if not models:
        url = os.environ.get(URL_VARIABLE) or Model("").base_url
        return Model(wanted or DEFAULT_ID, _base(url)), os.environb.get(KEY_VARIABLE.encode(), b"")
    for name, model in models.items():
        has_key = not model.secret or model.secret in secrets.names()
        if wanted in ("", name, model.id) and has_key and (model.priced or not priced):
            return model, secrets.value(model.secret, "") if model.secret else b""
    raise BywayError(f"this node no longer serves the model {wanted!r}", "see its config.toml")
