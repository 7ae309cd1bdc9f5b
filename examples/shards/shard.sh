#!/bin/bash
# shard.sh REPORTS [PYTEST_OPTION...]: run each test file of this checkout as a task, as it is on
# disk, and bring every junit file back.
set -euo pipefail
reports=${1:?usage: shard.sh REPORTS [PYTEST_OPTION...]}
shift

test_files() {
    git ls-files -z --cached --others --exclude-standard --deduplicate ':(glob)**/test_*.py' |
        while IFS= read -r -d '' file; do
            if [[ -f $file ]]; then printf '%s\0' "$file"; fi # Git lists deleted ones too.
        done
}

# pytest exits with 5 if a file has no test to run, which is no failure of the suite.
test_files | delegate --each -0 --name '{}' --tag --retries 2 --retry-on lost \
    --send . --fetch junit.xml --out "$reports" \
    -- sh -c 'python3 -m pytest -q --junitxml=junit.xml "$@" || [ $? = 5 ]' sh "$@"
