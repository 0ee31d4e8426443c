#!/usr/bin/env bash
# Runs pytest in the interpreter of @torch. Usage: pytest.sh VERSIONS_FILE PACKAGE_FOLDER cpu|gpu ARGS
set -euo pipefail
{ read -r python && read -r checkout; } <"$(dirname "$(realpath "$1")")/paths.txt"
export PYTHONPATH=$PWD/$2${checkout:+:$checkout} PYTHONDONTWRITEBYTECODE=1 HOME=$TEST_TMPDIR
# A seeded model stands in for the download.
export HF_HUB_OFFLINE=1
[ "$3" = gpu ] || export CUDA_VISIBLE_DEVICES= HEDDLE_REQUIRE_GPU=
"$python" -m pytest -q --junitxml="$XML_OUTPUT_FILE" "${@:4}"
