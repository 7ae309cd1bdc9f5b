"""`--similar`, with the real model. `scripts/test-heavy` downloads it, as no test could."""

import sys

import pytest

from byway.graph.meaning import MODEL_DEFAULT, Embedder
from byway.protocol.errors import BywayError
from lab.enclosure import Unavailable

COMPLAINTS = [
    "could not connect to the database: connection refused",
    "could not connect to the database: connection refused",
    "database connection was refused by the server",
    "No space left on device",
    "SyntaxError: unexpected indent",
]


@pytest.fixture
def ash(node):
    """It finds the model where a first use would have left it."""
    hub = pytest.importorskip("huggingface_hub")
    if not hub.try_to_load_from_cache(MODEL_DEFAULT, "onnx/model.onnx"):
        raise Unavailable(f"the model {MODEL_DEFAULT} has not been downloaded")
    node.env["HF_HUB_CACHE"] = hub.constants.HF_HUB_CACHE
    return node


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(BywayError, match="needs an extra") as raised:
        Embedder()
    assert ".[similar]" in raised.value.hint


@pytest.mark.heavy
def test_other_wordings_are_joined_and_still_told_apart(ash):
    items = "".join(f"{n}|{words}\n" for n, words in enumerate(COMPLAINTS)).encode()
    complain = ["sh", "-c", 'echo "${0#*|}" >&2; exit 1']
    ash.delegate("--each", "--", *complain, input=items, check=False)
    assert len(ash.json("byway", "failures", "last")["groups"]) == 4
    joined, *others = ash.json("byway", "failures", "last", "--similar")["groups"]
    assert [group["count"] for group in (joined, *others)] == [3, 1, 1]
    (other,) = joined["similar"]
    assert other["cause"] == f"exit 1: {COMPLAINTS[2]}" and 0.6 <= other["similarity"] < 1
    assert b"only similar" in ash.byway("failures", "last", "--similar").stdout


@pytest.mark.heavy
def test_an_output_whose_meaning_moved_is_flagged_and_a_reworded_one_still_differs(ash):
    script = 'delegate --name cause -- echo "$0"; delegate --name advice -- echo "$1"'
    answers = [
        ("The build failed because a header file is missing.", "Upgrade the compiler."),
        ("A missing header file made the build fail.", "Ask the finance team about invoices."),
    ]
    runs = [ash.json("delegate", "--", "sh", "-c", script, *pair)["id"] for pair in answers]
    found = ash.json("byway", "diff", *runs, "--similar", "--ignore", "work", check=False)
    details = {"/".join(one["path"]): one["detail"] for one in found["differences"]}
    assert "reads alike" in details["cause"] and "its meaning moved" in details["advice"]
    assert ash.byway("diff", runs[0], runs[0], "--similar").stdout.endswith(b"no differences\n")


@pytest.mark.heavy
@pytest.mark.parametrize("model", [".", "nobody/nothing"])
def test_a_model_that_cannot_be_had_is_named(ash, model):
    ash.delegate("--", "false", check=False)
    env = {"BYWAY_EMBEDDINGS": model, "HF_HUB_OFFLINE": "1"}
    done = ash.byway("failures", "last", "--similar", env=env, check=False)
    assert done.returncode == 125 and f"cannot load the model {model}: ".encode() in done.stderr
