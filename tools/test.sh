#!/usr/bin/env bash
# Sets up all that it needs, and runs ruff, mypy, import-linter and all tests but those marked `stress`.
# Arguments go to pytest, and then nothing else runs.
set -euo pipefail
export EXTRAS=${EXTRAS:-test,test-gpu,mpich}
source "$(dirname "$0")/setup.sh"
cd "$root"

# Open MPI refuses root, and more ranks than cores, unless told otherwise.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
# Several tests run at once, and idle BLAS threads or ranks would spin on each other's cores. The tests of threads lift
# the limit.
export OPENBLAS_THREAD_TIMEOUT=18 OPENBLAS_NUM_THREADS=1
export MPIR_CVAR_CH4_PROGRESS_THROTTLE=1 MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=20

(($# == 0)) || exec python -m pytest "$@"
ruff check .
ruff format --check .
mypy
lint-imports --no-cache
# tests/test_under_mpirun.py launches the pytest-mpi tests, on several numbers of ranks. Three workers also suit two
# cores, since many tests wait for SLURM or the disk.
python -m pytest --numprocesses=3 --dist=worksteal -m "not mpi and not stress"
