"""Against a real SLURM, and across two hosts."""

import re

import h5py
import numpy as np
import pytest

import elmmpi
from tests.support import classes

pytestmark = pytest.mark.launches


def test_a_signalled_job_requeues_itself_and_ends_with_the_same_model(long_work, rig):
    script = """
        job=$(sbatch --parsable --ntasks=2 --output=log $JOBS/train.sbatch config.yaml --restart)
        until grep -qs sums- model.state/manifest.json; do sleep 0.05; done
        scancel --signal=USR1 $job
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done"""
    rig("with-slurm", script, long_work.folder).ok()
    log = (long_work.folder / "log").read_text()
    assert "back into the queue" in log and "Resuming" in log and log.count("2 ranks × 1 thread") == 2, log
    long_work.train("--set", "layout.chunk_rows=999", "--set", "output.model=calm.h5")
    np.testing.assert_allclose(long_work.reference().weights, long_work.reference("calm.h5").weights, atol=1e-10)


def test_a_cancelled_job_keeps_its_checkpoint_and_stays_cancelled(long_work, rig):
    script = """
        job=$(sbatch --parsable --ntasks=2 --output=log $JOBS/train.sbatch config.yaml)
        until grep -qs sums- model.state/manifest.json; do sleep 0.05; done
        scancel $job
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done"""
    rig("with-slurm", script, long_work.folder).ok()
    assert "back into the queue" not in (long_work.folder / "log").read_text() and not long_work.model.exists()
    assert "Resuming" in long_work.train("--set", "layout.chunk_rows=999").err
    long_work.assert_exact()


def test_the_planned_script_and_the_siblings_run(work, rig):
    work.data("it's $b.h5", *classes(40, seed=1))
    script = (
        work.run("plan", "--ranks", 2, "--threads", 2, "--sbatch", "--set", "output.model=first $(one).h5").ok().out
    )
    (work.folder / "planned.sbatch").write_text(script)
    chain = """
        submit() { job=$(sbatch --parsable -o log ${job:+-d afterok:$job} --kill-on-invalid-dep=yes "$@"); }
        job=
        submit planned.sbatch
        submit -n 3 $JOBS/grow.sbatch config.yaml --to 31 --from 'first $(one).h5'
        submit -n 1 $JOBS/update.sbatch config.yaml --set 'data.train.file=[a.h5, it*]'
        submit -n 2 $JOBS/predict.sbatch model.h5 a.h5 --out p.h5
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done
        cat log"""
    log = rig("with-slurm", chain, work.folder).ok().out
    assert "2 ranks × 2 threads" in log and "3 ranks × 1 thread" in log and "Wrote" in log, log
    work.assert_exact("a.h5", "it's $b.h5")
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["scores"], work.reference().scores(work.rows["a.h5"][0]), atol=1e-12)


@pytest.mark.mpich_only
def test_two_hosts_train_and_grow_and_row_shards_spare_the_link(work, rig):
    work.data("a.h5", *classes(20_000))
    work.config(neurons=200)
    sent = {}
    for shards, words in ((1, "train config.yaml"), (2, "grow config.yaml --to 230")):
        script = f"mpirun -n 4 -ppn 2 python -m elmmpi.{words} --set layout.row_shards={shards}"
        sent[shards] = sum(map(int, re.findall(r"->[ab] (\d+)", rig("with-two-hosts", script, work.folder).ok().err)))
        work.assert_exact()
    assert sent[1] > 20_000 * 200 * 8 / 2 > 5 * sent[2] and elmmpi.load(work.model).neurons == 230


@pytest.mark.mpich_only
def test_a_job_whose_ranks_were_killed_can_be_requeued_on_the_same_node(long_work, rig):
    script = """
        job=$(sbatch --parsable --ntasks=2 --output=log $JOBS/train.sbatch config.yaml)
        until grep -qs sums- model.state/manifest.json; do sleep 0.05; done
        scancel --signal=KILL $job.0
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done
        sed -i 's/chunk_rows: .*/chunk_rows: 999/' config.yaml
        scontrol requeue $job
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done"""
    rig("with-slurm", script, long_work.folder).ok()
    assert "Resuming" in (long_work.folder / "log").read_text()
    long_work.assert_exact()
