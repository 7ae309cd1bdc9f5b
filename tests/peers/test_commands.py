"""`byway init`, `invite` and `join`, as programs."""

from byway.protocol.errors import EXIT_REFUSED


def refusal(done):
    assert (done.returncode, done.stdout) == (EXIT_REFUSED, b"")
    line, hint = done.stderr.decode().splitlines()
    assert hint.startswith("hint: ")
    return line


def test_init_stops_a_private_daemon_and_keeps_its_id(node, isolated):
    private = node.json("byway", "status")
    said = node.byway("init").stderr.decode()
    assert "stopped the private daemon" in said and "`byway up`" in said
    node.up()
    member = node.json("byway", "status")
    assert (member["id"], member["name"]) == (private["id"], private["name"])
    assert member["cluster"] and not private["cluster"]
    assert "already in a cluster" in refusal(node.byway("init", check=False))
    assert node.json("byway", "status")["pid"] == member["pid"]


def test_invite_says_what_it_lacks(host):
    assert "not in a cluster" in refusal(host.byway("invite", check=False))
    host.byway("init")
    assert "no daemon" in refusal(host.byway("invite", check=False))
    assert "--uses" in refusal(host.byway("invite", "--uses", 0, check=False))


def test_join_reads_a_token_from_stdin(lan):
    [ash] = lan.cluster(1)
    birch = lan.add()
    assert "empty" in refusal(birch.byway("join", "-", input=b"", check=False))
    assert "not a token" in refusal(birch.byway("join", "-", input=b"\xff\0", check=False))
    token = ash.byway("invite").stdout
    assert "as birch" in birch.byway("join", "-", input=token).stderr.decode()
    assert "already in a cluster" in refusal(birch.byway("join", "-", input=token, check=False))
    birch.up()
    lan.converge()
    assert "authority" in refusal(birch.byway("invite", check=False))
