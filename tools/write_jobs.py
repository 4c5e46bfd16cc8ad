#!/usr/bin/env python
"""Write jobs/*.sbatch from their template, elmmpi/training/planning/job.sbatch."""

from pathlib import Path

from elmmpi.training.planning.job_script import general_scripts

JOBS = Path(__file__).resolve().parents[1] / "jobs"

if __name__ == "__main__":
    for name, script in general_scripts().items():
        (JOBS / f"{name}.sbatch").write_text(script)
