# shellcheck shell=bash
# Sourced by the other scripts: finds the checkout, and puts what tools/setup installed on PATH.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
deps=$root/.deps
preset=${HEDDLE_PRESET:-release}
build_dir=$root/build
[ "$preset" = release ] || build_dir=$root/build/$preset
# Links to single programs, so that an environment's python3 does not hide the user's.
PATH=$deps/bin:$PATH

# The interpreter that tests run in: it has PyTorch, and what tools/testers.txt lists.
test_python=${HEDDLE_TEST_PYTHON:-$deps/python/bin/python3}

say() { echo "heddle: $*" >&2; }
