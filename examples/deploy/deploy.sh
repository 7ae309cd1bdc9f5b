#!/bin/bash
# deploy.sh SITE VERSION NODE...: release a version node by node, and roll all back if one is bad.
#
# Run it with `delegate --retries`. A later attempt starts at the top, and whatever is already
# done answers from the journal.
set -euo pipefail
site=${1:?usage: deploy.sh SITE VERSION NODE...} version=${2:?give a version}
: "${3:?give at least one node}"
shift 2
release=$(dirname "$0")/release.sh

# The clock gives each attempt another answer, so only the first one asks it.
name=$version-$(byway step time -- date +%Y%m%d-%H%M%S)

# on NODE ACTION [OPTION...]: each action is safe to repeat, so it is retried if it is cut off.
on() {
    delegate --on "$1" --key "$2-$1" --retries 3 --retry-on lost "${@:3}" \
        -- "$release" "$2" "$site" "$name"
}

switched=()
roll_back() {
    trap - EXIT
    trap '' TERM
    for node in "${switched[@]}"; do
        on "$node" revert --undoes "switch-$node" || echo "$node was not rolled back" >&2
    done
    exit 1
}
trap roll_back EXIT TERM

for node; do
    on "$node" install
    switched=("$node" "${switched[@]}") # First, since a switch may fail half done.
    on "$node" switch
    byway sleep "${SOAK:-5s}"
    on "$node" check
done
trap - EXIT TERM
echo "$name is live"
