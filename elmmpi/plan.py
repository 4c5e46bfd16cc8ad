"""Check a config and its data, and print the layout, memory, disk and time of its run. It needs no MPI.

Example:
    python -m elmmpi.plan config.yaml --ranks 256 --threads 4 --hosts 8 --sbatch > train.sbatch
"""

import argparse
import json
import os
import re
import sys
from collections.abc import Sequence

from elmmpi.base.errors import InputError
from elmmpi.cli.arguments import Parser, above_zero, positive
from elmmpi.cli.running import run_alone
from elmmpi.training.planning.machine import Gpu

_MOST_RANKS = 10_000_000


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("plan", __doc__)
    parser.add_config()
    parser.add_argument("--ranks", type=positive, default=1, metavar="P", help="the number of MPI ranks")
    parser.add_argument(
        "--threads",
        type=positive,
        metavar="T",
        help="of each rank; by default its share of this host, or 1 with --sbatch",
    )
    parser.add_argument("--hosts", type=positive, metavar="N", help="that the ranks are spread over")
    parser.add_argument(
        "--link", type=positive, default=10, metavar="GBIT", help="each host's network speed; default 10"
    )
    parser.add_argument(
        "--storage", type=_size, default="10G", metavar="SIZE", help="that the shared disks move a second; default 10G"
    )
    parser.add_argument("--memory", type=_size, metavar="SIZE", help="refuse a run that needs more a rank, as in 4G")
    parser.add_argument("--gpu-memory", type=_size, metavar="SIZE", help="of each rank's GPU, as in 80G; likewise")
    parser.add_argument("--gpu-tflops", type=above_zero, metavar="N", help="of its dgemm, for the time; default 20")
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--counts", action="store_true", help="print each rank's messages, flops and buffers as CSV")
    instead.add_argument(
        "--sbatch", action="store_true", help="print a SLURM job script; the plan goes to standard error"
    )
    arguments = parser.parse_args(argv)
    if arguments.ranks > _MOST_RANKS:
        parser.error(f"--ranks {arguments.ranks} is beyond the limit of {_MOST_RANKS:,}")
    if (arguments.hosts or 1) > arguments.ranks:
        parser.error(f"--hosts {arguments.hosts} is more than --ranks {arguments.ranks}")
    return run_alone(lambda: _plan(arguments))


def _plan(arguments: argparse.Namespace) -> str:
    from elmmpi.base.wording import render
    from elmmpi.parallel.console import Console
    from elmmpi.parallel.resources import allowed_cores, thread_count
    from elmmpi.training.commands.plan import Cluster, plan
    from elmmpi.training.config.loading import load_config
    from elmmpi.training.planning.costs import checkpoint_cost
    from elmmpi.training.planning.job_script import Needs, memory_doubt, sized_script

    ranks, hosts, cpus = arguments.ranks, arguments.hosts, allowed_cores()
    threads = arguments.threads or (
        1 if arguments.sbatch or hosts else thread_count(cpus, [cpus] * min(ranks, len(cpus)))
    )
    config = load_config(arguments.config, arguments.set)
    gpu = _gpu(arguments, config.layout.device)
    cluster = Cluster(ranks, threads, hosts or 1, arguments.link * 1e9, arguments.memory, arguments.storage, gpu)
    planned = plan(config, cluster)
    if arguments.counts:
        counts = planned.counts()
        table = "\n".join(",".join(map(str, line)) for line in [counts[0], *map(dict.values, counts)])
        return json.dumps(planned.figures() | {"counts": counts}) if arguments.json else table
    if not arguments.sbatch:
        return json.dumps(planned.figures()) if arguments.json else render(planned.lines())
    words = [os.path.abspath(arguments.config), *(f"--set={override}" for override in arguments.set)]
    needs = Needs(
        planned.layout.memory, planned.total_seconds, checkpoint_cost(planned.layout, planned.machine), bool(gpu)
    )
    script = sized_script(words, ranks, threads, hosts, needs)
    print(render(planned.lines()), file=sys.stderr)
    if doubt := memory_doubt(ranks, threads, hosts, needs):
        Console(speaks=True).warn(doubt)
    return json.dumps(planned.figures() | {"sbatch": script}) if arguments.json else script.rstrip()


def _gpu(arguments: argparse.Namespace, device: str) -> Gpu | None:
    memory, tflops = arguments.gpu_memory, arguments.gpu_tflops
    if device == "gpu":
        return Gpu(memory or Gpu.memory, "--gpu-memory", 1e12 * tflops if tflops else Gpu.flops)
    if memory or tflops:
        raise InputError("--gpu-memory and --gpu-tflops are for a run on GPUs. Add --set layout.device=gpu.")
    return None


def _size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,18}\.?\d*) ?([KMGT])I?B?", text.upper())) or not float(match[1]):
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 500M or 4G")
    return int(float(match[1]) * 1024 ** (1 + "KMGT".index(match[2])))


if __name__ == "__main__":
    sys.exit(main())
