"""Giving a lab host the scripted model."""

from agents.scripted import KEY, PORT
from byway.files.home import Home
from byway.files.secrets import Secrets
from lab.lan import at_once

CONFIG = f"""
[models.default]
id = "scripted"
base_url = "http://127.0.0.1:{PORT}"
secret = "MODEL_KEY"
input_price = 3
output_price = 15
max_output = 1000

[models.small]
base_url = "http://127.0.0.1:{PORT}/v1"
secret = "MODEL_KEY"
context = 8000
max_output = 500
cache = false
"""


def equip(host, server):
    """Before its daemon starts."""
    (host.home / "secrets").mkdir(0o700, parents=True, exist_ok=True)
    host.home.chmod(0o700)
    with open(host.home / "config.toml", "a") as config:
        config.write(CONFIG)
    Secrets(Home(str(host.home))).set("MODEL_KEY", KEY.encode())
    server.plug(host)


def cluster(lan, server, count, slots=2):
    hosts = lan.enrol(count)
    for host in hosts:
        equip(host, server)
    at_once(lambda host: host.up("--slots", slots), hosts)
    lan.converge(hosts)
    return hosts
