#!/bin/sh
# simulate.sh SEED: estimate pi by throwing darts. Put your own long job here.
set -eu
. ./settings
awk -v seed="${1:?usage: simulate.sh SEED}" -v darts="$DARTS" 'BEGIN {
    srand(seed)
    for (i = 0; i < darts; i++) hits += rand() ^ 2 + rand() ^ 2 < 1
    print 4 * hits / darts
}' > estimate
echo "seed $1 ran on $BYWAY_NODE"
