#!/bin/sh
# team.sh EDITOR_NODE JUDGE_NODE: start the two, which from then on talk only to each other.
set -eu
: "${2:?usage: team.sh EDITOR_NODE JUDGE_NODE}"
delegate --on "$2" --name judge -- ./judge.sh &
delegate --on "$1" --name editor --fetch settings -- ./editor.sh workers=8 cache=4096 workers=16
wait $!
