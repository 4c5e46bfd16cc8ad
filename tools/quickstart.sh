#!/usr/bin/env bash
# Sets up all that it needs, trains on scikit-learn's bundled digits with mpirun, and predicts.
# Usage: tools/quickstart.sh [FOLDER]    By default the results go to quickstart/ in the checkout.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

folder=${1:-$root/quickstart}
mkdir -p "$folder"
cd "$folder"
python "$root/tools/write_digits.py" digits.h5
cp "$root/configs/digits.yaml" config.yaml

show() { echo -e "\n\$ $*" && "$@"; }
show mpirun -n 4 python -m elmmpi.train config.yaml
show python -m elmmpi.predict model.h5 digits.h5 --x test/X --out predictions.csv
head -n 4 predictions.csv | cut -c 1-100
printf '\nTo go on from here:  source %q && cd %q\n' "$VENV/bin/activate" "$PWD"
