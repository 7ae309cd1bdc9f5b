#!/bin/sh
# editor.sh NAME=VALUE...: try each change to `settings`, and keep those that the judge accepts.
set -eu
good=$(byway checkpoint -m 'as it was sent')
for change; do
    sed -i "s/^${change%%=*}=.*/$change/" settings
    proposal=$(byway checkpoint -m "try $change")
    byway say proposals "$proposal"
    verdict=$(byway listen verdicts --count 1 --timeout 10m)
    echo "$change: $verdict"
    if [ "$verdict" = accepted ]; then
        good=$proposal
    else
        byway undo "$good" > /dev/null
    fi
done
byway say proposals end
