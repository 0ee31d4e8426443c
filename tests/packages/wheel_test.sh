#!/usr/bin/env bash
# Installs into a new virtual environment, and uses that. Usage: wheel_test.sh PYTHON PIP_ARGS
set -euxo pipefail
unset PYTHONPATH
here=$(cd "$(dirname "$0")" && pwd) scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$1" -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet "${@:2}"
PATH=$scratch/venv/bin:$PATH
cd "$scratch"
# shellcheck source=tests/packages/commands.sh
source "$here/commands.sh"
python -c 'import heddle._native'
ls venv/lib/*/site-packages/heddle-*.dist-info/licenses/{LICENSE,licenses/fmt.txt}
# Beyond the C and C++ runtimes, each library comes from the wheel.
ldd venv/lib/*/site-packages/heddle/{bin/heddle,*.so} | awk '$2 == "=>"' >libraries
[ "$(grep -cvE "$scratch|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so" libraries)" = 0 ]
