#!/bin/sh
# judge.sh: look at each proposed checkpoint, and say whether its settings fit in 8192 MB.
set -eu
while proposal=$(byway listen proposals --count 1) && [ "$proposal" != end ]; do
    byway undo "$proposal" > /dev/null # Brings the editor's files into this task's own folder.
    need=$(awk -F= '{ is[$1] = $2 } END { print is["workers"] * is["cache"] }' settings)
    if [ "$need" -le 8192 ]; then
        byway say verdicts accepted
    else
        byway say verdicts "rejected, needs $need MB"
    fi
done
