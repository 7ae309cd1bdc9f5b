#!/bin/sh
# Write release notes, then publish them. Nothing here knows of gates or validators.
set -eu
notes=$(delegate --name notes --retries 2 -- ./notes.sh)
delegate --name publish --secret RELEASE_TOKEN -- echo "published: $notes"
