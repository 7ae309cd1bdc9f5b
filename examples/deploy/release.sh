#!/bin/bash
# release.sh ACTION SITE NAME: what a deployment does on one node. Put your own commands here.
set -euo pipefail
action=$1 site=$2 name=$3
mkdir -p "$site/releases"
cd "$site"

case $action in
install)
    mkdir -p "releases/$name"
    echo "${name%-*-*}" > "releases/$name/version"
    ;;
switch)
    if [[ $(readlink current) != "releases/$name" ]]; then
        readlink current > "releases/$name/previous" || true
        ln -sfn "releases/$name" current
    fi
    ;;
check)
    if [[ $(< current/version) == *broken* ]]; then
        echo "$BYWAY_NODE: $name is not healthy" >&2
        exit 1
    fi
    ;;
revert)
    if [[ $(readlink current) == "releases/$name" ]]; then
        previous=$(< current/previous)
        if [[ $previous ]]; then ln -sfn "$previous" current; else rm current; fi
    fi
    ;;
esac

echo "$BYWAY_NODE: $action $name" | tee -a history
sync --file-system . # Byway will remember that this is done, so the disk must too.
