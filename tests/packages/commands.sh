# shellcheck shell=bash
# Sourced in an empty folder, with an installed heddle on PATH: what any package must do there.
heddle check --op mha --mesh 2x4 | grep ^PASS
heddle fabric --simulate 72 -s pairwise --json - | grep '"verdict": "healthy"'
printf 'import os\nunused = os.getpid()\nprint(len(3))\n' >failing.py
heddle reduce failing.py --err-msg 'has no len' -o small.py
[ "$(grep -c . small.py)" = 1 ]
