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

# What checkouts share.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/heddle

# Bazelisk, and Bazel's own launcher, would hand over to tools/bazel again.
export BAZELISK_SKIP_WRAPPER=true
bazel_version=$(cat "$root/.bazelversion")
find_bazel() {
  local program
  for program in "${BAZEL_REAL:-}" "$cache/bazel-$bazel_version/bin/bazel" "bazel-$bazel_version" \
    bazel-real bazelisk bazel; do
    program=$(command -v "$program") || continue
    case $(cd / && USE_BAZEL_VERSION=$bazel_version "$program" --version 2>/dev/null) in
      "bazel $bazel_version" | "bazel $bazel_version"[!0-9]*) echo "$program" && return ;;
    esac
  done
  return 1
}

say() { echo "heddle: $*" >&2; }
