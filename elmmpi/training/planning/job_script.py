"""SLURM job scripts. Those in jobs/ and the one from `plan --sbatch` come from one template."""

import math
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from elmmpi.base.wording import amount

_LONGEST_MINUTES = 24 * 60
_LEAD_SECONDS, _LONGEST_LEAD = 180, 65_535  # SLURM takes no more
_ONE_GPU = "#SBATCH --gpus-per-task=1"
_ON_THE_GPU = """case $command in
    predict | evaluate) set -- --device gpu "$@" ;;
    *) set -- --set layout.device=gpu "$@" ;;
esac
"""
_ARRAY_USAGE = """Usage: sbatch --array=0-9 jobs/sums.sbatch CONFIG --like MODEL \\
#     --set data.train.file=part-%a.h5 --out sums-%a.h5
# Each job of the array sums its own rows, with %a standing for its index. Then train takes all the sums."""
_WITH_THE_INDEX = """if [[ -z ${SLURM_ARRAY_TASK_ID-} || $* != *%a* ]]; then
    echo "Submit this script with --array, and put %a in the names of each job's files." >&2
    exit 2
fi
set -- "${@//%a/$SLURM_ARRAY_TASK_ID}"
"""
_USUAL_NODE_BYTES, _USUAL_CORE_BYTES = 256 * 2**30, 4 * 2**30


@dataclass(frozen=True)
class Needs:
    """Of a planned run."""

    memory: int
    """For one rank."""
    seconds: float
    checkpoint_seconds: float
    """To write one."""
    gpu: bool = False

    @property
    def asked_memory(self) -> float:
        return 1.3 * self.memory + 100 * 2**20


def general_scripts() -> dict[str, str]:
    """By name. They take the command's arguments from sbatch. tools/write_jobs.py puts them in jobs/."""
    usage = (
        "Usage: sbatch [--ntasks=N] [--time=T] jobs/{}.sbatch [COMMAND] ARGUMENTS...\n# The command is train, unless"
    )
    usage += " it is named: grow, update, merge, prune, sums, predict or evaluate."
    any_command = (
        "case ${1-} in train | grow | update | merge | prune | sums | predict | evaluate) command=$1 && shift ;; esac\n"
    )
    usual = {
        "COMMAND": "train",
        "RANKS": 8,
        "THREADS": 1,
        "TIME": "04:00:00",
        "LEAD": _LEAD_SECONDS,
        "PYTHON": "python",
    }
    usual |= {"MORE": "##SBATCH --mem-per-cpu=2G", "ARGUMENTS": any_command, "USAGE": usage.format("train")}
    gpu = {
        "RANKS": 4,
        "THREADS": 4,
        "MORE": f"{_ONE_GPU}\n#SBATCH --mem-per-cpu=8G",
        "USAGE": usage.format("train-gpu"),
    }
    gpu["ARGUMENTS"] = any_command + _ON_THE_GPU
    array = {"COMMAND": "sums", "RANKS": 1, "THREADS": 8, "USAGE": _ARRAY_USAGE, "ARGUMENTS": _WITH_THE_INDEX}
    return {name: _filled(**usual | own) for name, own in (("train", {}), ("train-gpu", gpu), ("sums", array))}


def sized_script(arguments: Sequence[str], ranks: int, threads: int, hosts: int | None, needs: Needs) -> str:
    """A script for one training run, with room to spare in time and memory. A longer run than a day requeues."""
    lead = min(_LEAD_SECONDS + 2 * int(needs.checkpoint_seconds), _LONGEST_LEAD)
    hours, minutes = divmod(min(12 + math.ceil((2 * needs.seconds + lead) / 60), _LONGEST_MINUTES), 60)
    more = [
        f"#SBATCH --mem-per-cpu={math.ceil(needs.asked_memory / 2**20 / threads)}M",
        *([_ONE_GPU] if needs.gpu else []),
    ]
    return _filled(
        USAGE="Written by elmmpi plan. Submit it with sbatch; arguments after its name go to train.",
        COMMAND="train",
        RANKS=ranks,
        THREADS=threads,
        TIME=f"{hours:02}:{minutes:02}:00",
        LEAD=lead,
        MORE="\n".join([*more, f"#SBATCH --nodes={hosts}"] if hosts else more),
        PYTHON=shlex.quote(sys.executable),
        ARGUMENTS=f'cd {shlex.quote(os.getcwd())} || exit 2\nset -- {shlex.join(arguments)} "$@"\n',
    )


def memory_doubt(ranks: int, threads: int, hosts: int | None, needs: Needs) -> str | None:
    """If a node is unlikely to have what the script asks for."""
    on_a_node = needs.asked_memory * -(-ranks // (hosts or ranks))
    if on_a_node > _USUAL_NODE_BYTES:
        return (
            f"The script asks for {amount(on_a_node, 'B')} on one node, and most nodes have less, so SLURM may refuse "
            f"it. Use more {'hosts' if hosts and hosts < ranks else 'ranks'}, or a partition with large nodes."
        )
    if not needs.gpu and (for_a_core := needs.asked_memory / threads) > _USUAL_CORE_BYTES:
        return (
            f"The script asks for {amount(for_a_core, 'B')} a core, and most nodes have 2 to 4 GB, so SLURM may refuse "
            "it or leave cores idle. Use more ranks, or more --threads."
        )
    return None


def _filled(**values: object) -> str:
    template = files(__package__).joinpath("job.sbatch").read_text()
    return re.sub(r"@([A-Z]+)@", lambda match: str(values[match[1]]), template)
