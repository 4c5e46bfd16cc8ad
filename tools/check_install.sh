#!/usr/bin/env bash
# Installs the last commit as a user would, from a wheel and from a git URL, and runs it outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
unset PYTHONPATH
export PIP_CONSTRAINT=$root/tools/locks/current.txt

fails_with() { # PHRASE COMMAND...
    local output
    if output=$(timeout 120 "${@:2}" 2>&1) || [[ $output != *"$1"* ]]; then
        printf 'Expected a failure that says "%s" from %s, but got:\n%s\n' "$1" "${*:2}" "$output" >&2
        return 1
    fi
}

"${PYTHON:-python3}" -m venv from-wheel
git clone --quiet "$root" source
from-wheel/bin/pip wheel --quiet --no-deps ./source
from-wheel/bin/pip install --quiet --no-compile "$(echo elmmpi-*.whl)[mpich,all]"
rm -rf source
(
    PATH=$folder/from-wheel/bin:$PATH
    python -c "from sklearn.datasets import load_iris; import numpy as np
np.savetxt('iris.csv', np.column_stack(load_iris(return_X_y=True)), '%g', ',')"
    elmmpi convert iris.csv --y -1 --test-fraction 0.2 --out iris.h5
    elmmpi info iris.h5 >config.yaml
    timeout 120 mpirun -n 3 elmmpi train config.yaml
    elmmpi report iris-model.h5 --out report.html
    elmmpi prune config.yaml --to 20 --out small.h5
    elmmpi export small.h5 --out small.onnx
    elmmpi plan config.yaml --ranks 4 --sbatch >job.sbatch
    python -c "import elmmpi.estimators, importlib.resources as r; assert r.files('elmmpi').joinpath('py.typed').is_file()"
)

# With no extra at all.
"${PYTHON:-python3}" -m venv --without-pip from-git
from-wheel/bin/pip --python from-git/bin/python install --quiet --no-compile "git+file://$root"
PATH=$folder/from-git/bin:$PATH
elmmpi --version
timeout 120 elmmpi train config.yaml --restart
elmmpi predict iris-model.h5 iris.h5 --out predictions.csv
fails_with "pip install pyarrow" elmmpi convert iris.csv --out other.h5
fails_with "pip install pyarrow" elmmpi predict iris-model.h5 iris.csv --out predictions.csv
fails_with "pip install matplotlib" elmmpi report iris-model.h5 --out report.html
fails_with "pip install onnx" elmmpi export iris-model.h5 --out other.onnx
fails_with "pip install scikit-learn" python -c "import elmmpi.estimators"
fails_with "no MPI library" env MPI4PY_LIBMPI="$folder/none.so" from-wheel/bin/mpirun -n 2 elmmpi train config.yaml
echo "Both installs work."
