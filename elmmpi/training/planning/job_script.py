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


def general_script(command: str, usage: str, gpu: bool = False) -> str:
    """A script that takes the command's arguments from sbatch. tools/write_jobs.py puts these in jobs/."""
    usage = f"Usage: sbatch [--ntasks=N] [--time=T] jobs/{command}{'-gpu' if gpu else ''}.sbatch {usage}"
    more = f"{_ONE_GPU}\n#SBATCH --mem-per-cpu=8G" if gpu else "##SBATCH --mem-per-cpu=2G"
    size = {"RANKS": 4 if gpu else 8, "THREADS": 4 if gpu else 1, "TIME": "04:00:00", "LEAD": _LEAD_SECONDS}
    arguments = 'set -- --set layout.device=gpu "$@"\n' if gpu else ""
    return _filled(USAGE=usage, COMMAND=command, **size, MORE=more, PYTHON="python", ARGUMENTS=arguments)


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
