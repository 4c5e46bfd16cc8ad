#!/usr/bin/env bash
# Renews the versions that the other scripts install. Run tools/test.sh afterwards, and commit both files.
#
#   tools/locks/current.txt  the newest of everything
#   tools/locks/oldest.txt   the lower bounds in pyproject.toml, and the newest of the rest that goes with them
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$scratch"
"$scratch/bin/pip" install --quiet uv
echo setuptools >"$scratch/build.txt"
sed -En 's/.*"([A-Za-z0-9-]+)>=([0-9.]+)".*/\1==\2/p' pyproject.toml >"$scratch/bounds.txt"

lock() {
    "$scratch/bin/uv" pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --upgrade \
        pyproject.toml "$scratch/build.txt" --extra test "$@"
}
lock --extra test-gpu --extra mpich --output-file tools/locks/current.txt
lock --constraint "$scratch/bounds.txt" --output-file tools/locks/oldest.txt
