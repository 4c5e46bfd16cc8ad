#!/usr/bin/env python
"""Write jobs/*.sbatch from their template, elmmpi/training/planning/job.sbatch."""

from pathlib import Path

from elmmpi.training.planning.job_script import general_script

JOBS = Path(__file__).resolve().parents[1] / "jobs"
USAGES = {
    "train": "CONFIG [--set KEY=VALUE]...",
    "grow": "CONFIG [--to N] [--set KEY=VALUE]...",
    "update": "CONFIG [--set KEY=VALUE]... [--forget FILE...]",
    "merge": "CONFIG MODEL MODEL... [--set KEY=VALUE]...",
    "predict": "MODEL DATA... --out FILE",
}

if __name__ == "__main__":
    for command, usage in USAGES.items():
        (JOBS / f"{command}.sbatch").write_text(general_script(command, usage))
    (JOBS / "train-gpu.sbatch").write_text(general_script("train", USAGES["train"], gpu=True))
