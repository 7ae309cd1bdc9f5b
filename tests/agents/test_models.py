"""Which models a node serves, and where agents go."""

import tomllib

import pytest

from agents import serving
from agents.scripted import KEY, PORT
from byway.files.models import read_models
from byway.protocol.errors import BywayError


def test_an_agent_goes_only_to_a_node_that_can_serve_it(lan, server):
    ash, birch = lan.cluster(2)
    server.script = lambda request: f"{request.body['model']} on {request.host}"

    def refusal(*flags):
        done = ash.delegate(*flags, "--agent", "go", check=False)
        assert done.returncode == 125
        return done.stderr.decode()

    assert "add [models.NAME]" in refusal()
    birch.down()
    serving.equip(birch, server)
    birch.up()
    lan.converge()
    assert ash.delegate("--agent", "go").stdout == b"scripted on birch\n"
    assert ash.delegate("--model", "small", "--agent", "go").stdout == b"small on birch\n"
    assert "birch has default, small" in refusal("--model", "huge")
    assert "input_price" in refusal("--model", "small", "--max-cost", "1")
    assert ash.peers()["birch"]["models"] == ["default", "small"]


def test_with_no_config_the_daemons_environment_names_the_model(isolated, host, server):
    server.plug(host)
    server.script = lambda request: request.body["model"]
    host.up(env={"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{PORT}"})
    assert host.delegate("--model", "any-id", "--agent", "go").stdout == b"any-id\n"
    assert KEY.encode() not in host.delegate("--", "env").stdout


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('id = "x"', "table of its own"),
        ('a.api_key = "sk-1"', "does not belong"),
        ('a.base_uri = "http://x"', "base_url"),
        ('a.base_url = "localhost:8080"', "must start with http"),
        ("a.input_price = 3", "give both"),
        ("a = {input_price = -1, output_price = 1}", "from 0"),
        ("a = {input_price = nan, output_price = 1}", "from 0"),
        ("a.context = 10", "at least"),
        ('a.secret = "sk-ant-123"', "secret takes a name"),
        ('a.base_url = "http://"', "name a host"),
        ('a.base_url = "http://x:80a"', "Port"),
        ('a.base_url = "http://me:word@x"', "no user, password"),
    ],
)
def test_a_bad_model_is_refused_with_the_cause(text, complaint):
    with pytest.raises(BywayError, match=complaint) as refusal:
        read_models(tomllib.loads(text))
    assert "sk-" not in str(refusal.value)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--agent", " "], "is empty"),
        (["--agent", "fix", "the", "tests"], "in quotes"),
        (["--tool", "bash", "--agent", "go"], "no tool 'bash'"),
        (["--max-cost", "free", "--agent", "go"], "not an amount"),
        (["--schema", "/dev/null", "--agent", "go"], "not JSON"),
        (["--workflow", "absent.py"], "absent.py"),
        (["--model", "m", "--", "true"], "--agent"),
    ],
)
def test_a_bad_request_is_refused_before_a_daemon_is_needed(host, words, complaint):
    done = host.delegate(*words, check=False)
    assert done.returncode == 125 and complaint in done.stderr.decode()
    assert not host.home.exists()
