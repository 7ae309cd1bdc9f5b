"""Sentence embeddings, for `--similar`. They give a likeness, which is never taken for identity.

They need the `similar` extra, whose packages are loaded by name so that nothing else does.
"""

import importlib
import os
from collections.abc import Sequence
from typing import Any

from byway.graph.diff import Diff
from byway.graph.failures import Group, Likeness
from byway.graph.trail import Trail
from byway.protocol.errors import BywayError

MODEL_VARIABLE = "BYWAY_EMBEDDINGS"
MODEL_DEFAULT = "Xenova/all-MiniLM-L6-v2"
TOKENS_MAX = 256  # Of one text. The rest plays no part.
TEXTS_AT_ONCE_MAX = 32
GROUPS_MAX = 2000  # The largest are compared, and any others are left as they are.
OUTPUTS_MAX = 2000

SAME_CAUSE_SIMILARITY = 0.6
SAME_MEANING_SIMILARITY = 0.75


def _package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        hint = "install Byway with that extra, as in `pipx install '.[similar]'`"
        raise BywayError(f"--similar needs an extra, which brings {name}", hint) from None


def _model_file(model: str, name: str) -> str:
    if os.path.isdir(model):
        return os.path.join(model, name)
    download = _package("huggingface_hub").hf_hub_download
    try:
        return str(download(model, name, local_files_only=True))
    except FileNotFoundError:
        return str(download(model, name))


class Embedder:
    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or onnxruntime reports its use to Microsoft.
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        self._numpy = _package("numpy")
        runtime, tokenizers = _package("onnxruntime"), _package("tokenizers")
        model = os.environ.get(MODEL_VARIABLE) or MODEL_DEFAULT
        try:
            tokenizer = tokenizers.Tokenizer.from_file(_model_file(model, "tokenizer.json"))
            tokenizer.truncation = tokenizers.Truncation(TOKENS_MAX)
            tokenizer.padding = tokenizers.Padding()
            self._tokenizer = tokenizer.compile()
            path = _model_file(model, "onnx/model.onnx")
            self._session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except BywayError:
            raise
        except Exception as error:  # noqa: BLE001 - these libraries raise plain `Exception`
            raise BywayError(
                f"cannot load the model {model}: {str(error).strip().splitlines()[0]}",
                f"set {MODEL_VARIABLE} to a folder that has tokenizer.json and onnx/model.onnx",
            ) from None

    def embed(self, texts: Sequence[str]) -> Any:
        """A unit vector for each, so that the product of two is their cosine."""
        numpy, parts = self._numpy, []
        for start in range(0, len(texts), TEXTS_AT_ONCE_MAX):
            encoded = self._tokenizer.encode_batch(texts[start : start + TEXTS_AT_ONCE_MAX])
            mask = numpy.array([one.attention_mask for one in encoded], dtype=numpy.int64)
            given = {
                "input_ids": numpy.array([one.ids for one in encoded], dtype=numpy.int64),
                "attention_mask": mask,
                "token_type_ids": numpy.zeros_like(mask),
            }
            inputs = {wanted.name: given[wanted.name] for wanted in self._session.get_inputs()}
            sums = (self._session.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
            parts.append(sums / numpy.linalg.norm(sums, axis=1, keepdims=True))
        return numpy.concatenate(parts) if parts else numpy.zeros((0, 0))


def join_similar(groups: list[Group], embedder: Embedder) -> list[Group]:
    """Each joins the larger group that it is most like. It is never compared with one that has
    itself joined another, so that no chain of small steps ties two causes together."""
    compared = [group for group in groups if group.example][:GROUPS_MAX]
    vectors = embedder.embed([group.example for group in compared])
    heads: list[int] = []
    joined: set[str] = set()
    for index, group in enumerate(compared):
        likeness = vectors[heads] @ vectors[index]
        if not heads or (similarity := float(likeness.max())) < SAME_CAUSE_SIMILARITY:
            heads.append(index)
            continue
        head = compared[heads[int(likeness.argmax())]]
        head.similar.append(Likeness(group.cause, group.count, round(similarity, 2)))
        head.count += group.count
        head.tasks += group.tasks
        head.inputs += group.inputs
        for node, count in group.nodes.items():
            head.nodes[node] = head.nodes.get(node, 0) + count
        joined.add(group.cause)
    return sorted((g for g in groups if g.cause not in joined), key=lambda group: -group.count)


def rate_outputs(result: Diff, before: Trail, after: Trail, embedder: Embedder) -> None:
    """Say of each changed stdout how far its meaning moved. It stays a difference either way."""
    changed = [one for one in result.differences if one.aspect == "output"][:OUTPUTS_MAX]
    texts = [(one, _stdout(before, one.before), _stdout(after, one.after)) for one in changed]
    texts = [(one, old, new) for one, old, new in texts if old and new and old != new]
    olds = embedder.embed([old for _, old, _ in texts])
    news = embedder.embed([new for _, _, new in texts])
    for (one, _, _), old_vector, new_vector in zip(texts, olds, news, strict=True):
        one.similarity = similarity = round(float(old_vector @ new_vector), 2)
        verdict = "reads alike" if similarity >= SAME_MEANING_SIMILARITY else "its meaning moved"
        one.detail += f" [{verdict}: similarity {similarity:.2f}]"


def _stdout(trail: Trail, task: str | None) -> str:
    rows = [row for row in trail.graph.outputs(task) if row.stream == "stdout"]
    return (max(rows, key=lambda row: row.attempt).text or "") if rows else ""
