# Sourced by the other scripts: makes a virtual environment with elmmpi and its test tools, and puts it on PATH.
#
#   VENV    where; by default .venv in the checkout
#   EXTRAS  by default test,mpich, to which tools/test.sh adds test-gpu. Without mpich, the MPI library on the machine is used.
#   LOCK    the versions: current (the default) or oldest, from tools/locks/, or none for the newest releases
#   PYTHON  the interpreter to make it with; by default python3

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=${VENV:-$root/.venv}
EXTRAS=${EXTRAS:-test,mpich}
lock=$root/tools/locks/${LOCK:-current}.txt
[[ ${LOCK:-} != none ]] || lock=/dev/null
wanted="$root $EXTRAS $(cat "$root/pyproject.toml" "$lock" | cksum)"

if [[ $(cat "$VENV/installed" 2>/dev/null) != "$wanted" ]]; then
    echo "Installing elmmpi[$EXTRAS] into $VENV" >&2
    "${PYTHON:-python3}" -m venv "$VENV"
    # The build backend comes from the lock too, which an isolated build would not heed.
    "$VENV/bin/python" -m pip install --quiet --constraint "$lock" --upgrade setuptools
    "$VENV/bin/python" -m pip install --quiet --constraint "$lock" --no-build-isolation --upgrade --upgrade-strategy=eager \
        --editable "${root}[$EXTRAS]"
    echo "$wanted" >"$VENV/installed"
fi
"$VENV/bin/python" -m compileall -q "$root"/{elmmpi,tools/bench,tests/*.py} # or every rank of every launch may compile it again
export PATH=$VENV/bin:$PATH
