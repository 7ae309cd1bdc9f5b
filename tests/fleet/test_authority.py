"""`byway authority`, as a program."""

import stat

import pytest

from byway.protocol.errors import EXIT_REFUSED


def authority(host, *arguments, **options):
    return host.byway("authority", *arguments, **options).stdout


def refusal(host, *arguments, **options):
    done = host.byway("authority", *arguments, check=False, **options)
    assert (done.returncode, done.stdout) == (EXIT_REFUSED, b"")
    line, hint = done.stderr.decode().splitlines()
    return f"{line}; {hint}"


def test_a_running_node_that_imports_the_authority_can_invite(lan):
    ash, birch = lan.cluster(2)
    assert "does not hold" in refusal(birch, "export", "-")
    authority(ash, "export", "backup.pem")
    backup = ash.cwd / "backup.pem"
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    ash.power_off()
    authority(birch, "import", "-", input=backup.read_bytes().replace(b"\n", b"\r\n"))
    cedar = lan.add()
    cedar.byway("join", "-", input=birch.byway("invite").stdout)
    assert authority(birch, "export", "-") == backup.read_bytes()


def test_nodes_signed_without_a_daemon_form_a_cluster(lan):
    ash, birch = lan.add(), lan.add()
    pem = authority(ash, "new", "-")
    for host in ash, birch:
        request = authority(host, "request", "--name", f"{host.name}.example")
        chain = authority(ash, "sign", "-", "-", input=pem + request)
        assert b"PRIVATE" not in request + chain
        authority(host, "accept", "-", input=chain)
        host.up()
    lan.converge()
    assert ash.delegate("--on", "birch.example", "--", "hostname").stdout == b"birch\n"
    assert not (ash.home / "authority.key").exists()


def test_another_clusters_authority_is_refused(host):
    foreign = authority(host, "new", "-")
    assert "not in a cluster" in refusal(host, "import", "-", input=foreign)
    host.byway("init")
    ours = authority(host, "export", "-")
    assert "and this node is in" in refusal(host, "import", "-", input=foreign)
    assert authority(host, "export", "-") == ours


def test_another_nodes_certificate_is_refused(host):
    authority(host, "new", "authority.pem")
    request = authority(host, "request", env={"BYWAY_HOME": str(host.cwd / "other")})
    chain = authority(host, "sign", "authority.pem", "-", input=request)
    assert "another node's key" in refusal(host, "accept", "-", input=chain)
    assert "is not a node's certificate" in refusal(host, "accept", "authority.pem")
    assert not (host.home / "node.crt").exists()


def test_an_existing_file_is_never_replaced(host):
    (host.cwd / "authority.pem").write_text("precious")
    assert "File exists" in refusal(host, "new", "authority.pem")
    assert (host.cwd / "authority.pem").read_text() == "precious"


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda pem, node: pem[:-40], "is not an authority"),
        (lambda pem, node: pem.replace(b"MII", b"AAA"), "is not an authority"),
        (lambda pem, node: node, "is not an authority"),
        (lambda pem, node: b"$ANSIBLE_VAULT;1.1;AES256\n6162\n", "ansible-vault view"),
        (lambda pem, node: pem * 1000, "over the limit"),
        (lambda pem, node: pem, "signing request"),
    ],
    ids=["cut short", "garbled", "a node's own", "encrypted", "huge", "no request"],
)
def test_bad_input_is_named(host, damage, said):
    host.byway("init")
    node = (host.home / "node.crt").read_bytes() + (host.home / "node.key").read_bytes()
    text = damage(authority(host, "export", "-"), node)
    assert said in refusal(host, "sign", "-", "-", input=text)
