"""`byway completion`: scripts for bash and zsh that ask us at each Tab, so they never go stale.

The answer's first line says what the shell should add by itself: `files`, `folders`, `commands` or
`nothing`. Each further line is a word, a tab, and what the word means.
"""

from argparse import SUPPRESS, Namespace

from byway.cli.parsing import Commands, add_command

BASH = r"""_byway() {
    local kind word meaning
    COMPREPLY=()
    {
        read -r kind
        while read -r word meaning; do COMPREPLY+=("$word"); done
    } < <(byway completion bash --line="${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
    case $kind in
        files) compopt -o default ;;
        folders) compopt -o dirnames ;;
        commands)
            compopt -o filenames
            mapfile -t COMPREPLY < <(compgen -c -- "$2")
            ;;
    esac
}
complete -F _byway byway delegate gather
"""

ZSH = r"""#compdef byway delegate gather
_byway() {
    local line="${(j: :)words[1,CURRENT-1]} $PREFIX"
    local -a answer offers
    answer=("${(@f)$(byway completion zsh --line="$line" 2>/dev/null)}")
    offers=("${(@)answer[2,-1]/$'\t'/:}")
    compset -P 1 '--[^=]#='
    _describe -V byway offers && return
    case $answer[1] in
        files) _files ;;
        folders) _files -/ ;;
        commands) _command_names -e ;;
        *) return 1 ;;
    esac
}
if [[ $funcstack[1] == _byway ]]; then  # It was loaded from a file in $fpath.
    _byway "$@"
else
    compdef _byway byway delegate gather
fi
"""

SCRIPTS = {"bash": BASH, "zsh": ZSH}


def register(commands: Commands) -> None:
    summary = "print a script that completes byway, delegate and gather"
    parser = add_command(commands, "completion", completion, summary)
    parser.add_argument("shell", choices=SCRIPTS, help="the shell that will read it")
    parser.add_argument("--line", help=SUPPRESS)  # From the script: all that is before the cursor.


def completion(options: Namespace) -> int:
    if options.line is None:
        print(SCRIPTS[options.shell], end="")
        return 0
    from byway.cli.suggestions import suggest

    kind, words = suggest(options.line)
    print(kind, *(f"{word}\t{meaning}" for word, meaning in words.items()), sep="\n")
    return 0
