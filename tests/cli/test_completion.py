"""Tab, pressed in real shells."""

import pytest

from byway.cli.main import build_parser
from byway.cli.options import OPTIONS
from byway.cli.suggestions import suggest
from lab import require

# Ctrl-T prints the line as it stands, and clears it.
SHELLS = {
    "bash": (
        ["bash", "--norc", "-i"],
        """source <(byway completion bash)
        bind -x '"\\C-t": printf "<<%s>>\\n" "$READLINE_LINE"; READLINE_LINE=' """,
    ),
    "zsh": (
        ["zsh", "-f", "-i"],
        """autoload -U compinit; compinit -u -D; source <(byway completion zsh)
        show() { printf '<<%s>>\\n' "$BUFFER"; BUFFER= }; zle -N show; bindkey '^T' show""",
    ),
    "zsh from a file": (
        ["zsh", "-f", "-i"],
        """byway completion zsh > _byway; fpath+=$PWD; autoload -U compinit; compinit -u -D
        show() { printf '<<%s>>\\n' "$BUFFER"; BUFFER= }; zle -N show; bindkey '^T' show""",
    ),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_nodes_ids_and_files(node, terminal, shell):
    argv, setup = SHELLS[shell]
    require(argv[0])
    task = node.detach("--name", "$(touch obeyed) `touch obeyed`: x", "--", "sleep", "600")
    (node.cwd / "my notes").touch()
    (node.cwd / "more").mkdir()
    terminal.start(node, argv)
    terminal.type("; ".join(map(str.strip, setup.splitlines())) + "; echo $((6 * 7))ready\n")
    terminal.expect(rb"42ready")
    cases = {
        "byway resu": "byway resume",
        f"byway wait {task[:2]}": f"byway wait {task[:8]}",
        "delegate --env 'A=b c' --on=a": "delegate --env 'A=b c' --on=ash",
        "byway secret set X --on ": "byway secret set X --on ash",
        "delegate --fail": "delegate --fail-fast",
        "true | gather last --format j": "true | gather last --format json",
        "delegate --send my": "delegate --send my\\ notes",
        "byway fetch last --out m": "byway fetch last --out more",
        "delegate -- whoam": "delegate -- whoami",
    }
    for typed, expected in list(cases.items())[: 2 if shell not in argv else None]:
        terminal.type(f"{typed}\t\x14")
        assert terminal.expect(rb"<<([^%]*?)>>")[1].decode().rstrip(" /") == expected
    assert not (node.cwd / "obeyed").exists()


def test_every_command_and_flag_is_offered():
    (commands,) = build_parser()._subparsers._group_actions
    assert list(suggest("byway ")[1]) == list(commands.choices)
    assert list(suggest("delegate -")[1]) == [flag for group in OPTIONS.values() for flag in group]
    assert "--line" not in suggest("byway completion -")[1]


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        ("delegate --on ", "nothing", []),  # No daemon runs.
        ("byway logs -f ", "nothing", ["last"]),
        ("byway logs last ", "nothing", []),
        ("gather ", "files", ["last"]),
        ("delegate grep --on", "files", []),
        ("delegate --name -- --js", "nothing", ["--json"]),
        ("byway step build -- ", "commands", []),
        ("/usr/bin/byway 'sec", "nothing", ["secret"]),
        ("byway nonsense --x=\\", "nothing", []),
        ("", "nothing", []),
    ],
)
def test_what_is_offered_follows_from_the_place_in_the_line(line, kind, words):
    found, offered = suggest(line)
    assert (found, list(offered)) == (kind, words)
