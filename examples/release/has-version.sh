#!/bin/sh
# A validator: the result comes on stdin, and any exit code but 0 rejects it.
grep -q '[0-9]\.[0-9]' && exit
echo "the notes name no version" >&2
exit 1
