"""A real model on llama.cpp. It shows that we speak the protocol, and nothing about judgement."""

import os

import pytest

from lab import require, wait_until

pytestmark = pytest.mark.heavy
MODEL = os.environ.get("LAB_GGUF")


@pytest.mark.skipif(not MODEL, reason="set LAB_GGUF to a chat model's file")
def test_a_real_model_answers(isolated, host):
    require("llama-server", "curl")
    with open(host.cwd / "llama.log", "wb") as log:
        flags = ["--port", 8080, "--ctx-size", 8192, "--temp", 0, "--threads", 1, "--jinja"]
        host.spawn(["llama-server", "--model", MODEL, *flags], stdout=log, stderr=log)
    health = ["curl", "--fail", "http://127.0.0.1:8080/health"]
    wait_until(lambda: not host.run(health, check=False).returncode, interval=0.5)
    host.home.mkdir(0o700)
    (host.home / "config.toml").write_text(
        '[models.local]\nbase_url = "http://127.0.0.1:8080"\ncontext = 8192\nmax_output = 500\n'
    )
    host.up()
    prompt = "What is the capital of France?"
    task = host.json("delegate", "--tool", "none", "--agent", prompt, timeout=150)
    print(task)
    assert "Paris" in task["stdout"]
    assert task["usage"]["input_tokens"] > 100 and task["usage"]["output_tokens"] > 0
