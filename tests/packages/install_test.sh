#!/usr/bin/env bash
# Installs a build, moves the installation, and uses it. Usage: install_test.sh BUILD_FOLDER
set -euxo pipefail
root=$PWD scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cmake --install "$1" --prefix "$scratch/first" >/dev/null
prefix="$scratch/a prefix"
mv "$scratch/first" "$prefix"
PATH=$prefix/bin:$PATH
cd "$scratch"
# shellcheck source=tests/packages/commands.sh
source "$root/tests/packages/commands.sh"
echo 'import torch.distributed as d; d.init_process_group(); print("rank", d.get_rank())' >job.py
heddle launch -n 2 --python "${HEDDLE_TEST_PYTHON:-$root/.deps/python/bin/python3}" job.py | grep 'rank 1'
grep '^.SS heddle reduce' "$prefix/share/man/man1/heddle.1"
grep '^complete ' "$prefix/share/bash-completion/completions/heddle"
marked=$(cd "$root" && grep -rlx '// Public.' heddle | sort)
[ "$(cd "$prefix/include" && find heddle -type f | sort)" = "$marked" ]

cp "$root/tests/packages/consumer/CMakeLists.txt" "$root/examples/parallel_linear.cc" .
cmake -S . -B consumer -G Ninja -DCMAKE_PREFIX_PATH="$prefix"
cmake --build consumer
consumer/parallel_linear
