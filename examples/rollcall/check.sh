#!/bin/sh
# check.sh PERCENT: say how full this node's disk is, and fail if that is over PERCENT.
set -eu
limit=${1:?usage: check.sh PERCENT}
used=$(df --output=pcent . | tr -dc 0-9)
echo "disk $used% full"
[ "$used" -le "$limit" ]
