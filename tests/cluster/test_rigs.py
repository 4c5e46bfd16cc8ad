"""Against a real SLURM, and across two hosts."""

import re

import h5py
import numpy as np
import psutil
import pytest

import elmmpi
from tests.support import ROOT, classes

pytestmark = pytest.mark.launches


def test_a_signalled_job_requeues_itself_and_ends_with_the_same_model(long_work, slurm):
    script = """
        job=$(sbatch --parsable --ntasks=2 --output=log $JOBS/train.sbatch config.yaml --restart)
        until grep -qs sums- model.state/manifest.json; do sleep 0.05; done
        scancel --signal=USR1 $job
        sed -i 's/chunk_rows: .*/chunk_rows: 999/' config.yaml
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done"""
    slurm(script).ok()
    log = (long_work.folder / "log").read_text()
    assert "back into the queue" in log and "Resuming" in log and log.count("2 ranks × 1 thread") == 2, log
    long_work.train("--set", "layout.chunk_rows=999", "--set", "output.model=calm.h5")
    np.testing.assert_allclose(long_work.reference().weights, long_work.reference("calm.h5").weights, atol=1e-10)


def test_a_cancelled_job_keeps_its_checkpoint_and_stays_cancelled(long_work, slurm):
    script = """
        job=$(sbatch --parsable --ntasks=2 --output=log $JOBS/train.sbatch config.yaml)
        until grep -qs sums- model.state/manifest.json; do sleep 0.05; done
        scancel $job
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done"""
    slurm(script).ok()
    assert "back into the queue" not in (long_work.folder / "log").read_text() and not long_work.model.exists()
    assert "Resuming" in long_work.train("--set", "layout.chunk_rows=999").err
    long_work.assert_exact()


def test_the_planned_script_and_the_other_commands_run(work, slurm, all_cores):
    work.data("it's $b.h5", *classes(40, seed=1))
    script = (
        work.run("plan", "--ranks", 2, "--threads", 2, "--sbatch", "--set", "output.model=first $(one).h5").ok().out
    )
    (work.folder / "planned.sbatch").write_text(script)
    chain = """
        submit() { job=$(sbatch --parsable -o log ${job:+-d afterok:$job} --kill-on-invalid-dep=yes "$@"); }
        job=
        submit planned.sbatch
        submit -n 3 $JOBS/train.sbatch grow config.yaml --to 31 --from 'first $(one).h5'
        submit -n 1 $JOBS/train.sbatch update config.yaml --set 'data.train.file=[a.h5, it*]'
        submit -n 2 $JOBS/train.sbatch predict model.h5 a.h5 --out p.h5
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done
        cat log"""
    log = slurm(chain).ok().out
    assert f"2 ranks × {min(2, psutil.cpu_count(logical=False))} thread" in log, log
    assert "3 ranks × 1 thread" in log and "Wrote" in log, log
    work.assert_exact("a.h5", "it's $b.h5")
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["scores"], work.reference().scores(work.rows["a.h5"][0]), atol=1e-12)


def test_a_job_array_shares_one_training(work, slurm):
    parts = [work.data(f"part {at}.h5", *classes(150, seed=at)).name for at in range(3)]
    work.train("--set", "output.model=first.h5")
    script = """
        array=$(sbatch --parsable --array=0-2 -c1 -o log-%a $JOBS/sums.sbatch config.yaml --like first.h5 \\
            --set 'data.train.file=part %a.h5' --out sums-%a.h5)
        sbatch -n2 -o log -d afterok:$array --kill-on-invalid-dep=yes $JOBS/train.sbatch config.yaml \\
            --set 'data.train.file=sums-*.h5'
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done
        cat log*"""
    log = slurm(script).ok().out
    assert log.count("Wrote the sums of 150 rows") == 3, log
    work.assert_exact(*parts)


@pytest.mark.mpich_only
def test_two_hosts_train_and_grow_and_row_shards_spare_the_link(work, rig):
    work.data("a.h5", *classes(60_000))
    work.config(neurons=200, layout__recompute=False)
    sent = {}
    for shards, words in ((1, "train config.yaml"), (2, "grow config.yaml --to 230")):
        script = f"mpirun -n 4 -ppn 2 python -m elmmpi.{words} --set layout.row_shards={shards}"
        sent[shards] = sum(map(int, re.findall(r"->[ab] (\d+)", rig("with-two-hosts", script, work.folder).ok().err)))
        work.assert_exact()
    assert sent[1] > 60_000 * 200 * 8 / 2 > 5 * sent[2] and elmmpi.load(work.model).neurons == 230


@pytest.mark.mpich_only
def test_over_a_slow_link_the_ranks_recompute_what_they_would_receive(work, rig):
    work.data("a.h5", *classes(20_000))
    work.config(neurons=400, layout__row_shards=1)
    wrapper = [ROOT / "tools" / "with-two-hosts", "--rate", "500mbit"]
    ran = rig(wrapper, "mpirun -n 2 python -m elmmpi.train config.yaml", work.folder).ok()
    assert "H recomputed" in ran.err and sum(map(int, re.findall(r"->[ab] (\d+)", ran.err))) < 20_000 * 400 * 8 / 4
    work.assert_exact()
    work.assert_counted(2, "--hosts", 2, "--link", 1)


@pytest.mark.mpich_only
def test_a_job_whose_ranks_were_killed_can_be_requeued_on_the_same_node(long_work, slurm):
    script = """
        job=$(sbatch --parsable --ntasks=2 --output=log $JOBS/train.sbatch config.yaml)
        until grep -qs sums- model.state/manifest.json; do sleep 0.05; done
        scancel --signal=KILL $job.0
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done
        sed -i 's/chunk_rows: .*/chunk_rows: 999/' config.yaml
        scontrol requeue $job
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done"""
    slurm(script).ok()
    assert "Resuming" in (long_work.folder / "log").read_text()
    long_work.assert_exact()


def test_a_job_submitted_from_inside_another_with_few_exports_is_its_own_and_requeues(long_work, slurm):
    """It inherits the other's memory, array index, count of restarts, step and CPU mask."""
    long_work.state.mkdir()
    (long_work.state / "manifest.json").write_text("damaged, so that --restart is needed")
    (long_work.folder / "prolog").write_text("#!/bin/sh\nenv > rank-$SLURM_PROCID.env")
    (long_work.folder / "prolog").chmod(0o755)
    (long_work.folder / "submit").write_text("""
        [[ $SLURM_PROCID == 0 ]] || exit 0
        sbatch -n1 -o plain --wrap 'python -c "from elmmpi.parallel.world import world; print(world())"'
        export SLURM_RESTART_COUNT=1 SLURM_CPU_BIND=quiet,mask_cpu:0x80 SLURM_TASK_PROLOG=$PWD/prolog
        sbatch --parsable -n2 -o log --mem-per-cpu=2G --export=PATH,PYTHONPATH \\
            $JOBS/train.sbatch config.yaml --restart > job""")
    script = """
        sbatch --array=5 --mem=1G --ntasks-per-node=2 --wrap 'srun --mpi=pmi2 bash submit'
        until [[ -z $(squeue -h) ]] || grep -qs sums- model.state/manifest.json; do sleep 0.1; done
        scancel --signal=USR1 $(<job) || cat log >&2
        sed -i 's/chunk_rows: .*/chunk_rows: 999/' config.yaml
        while [[ -n $(squeue -h) ]]; do sleep 0.2; done"""
    slurm(script).ok()
    log = (long_work.folder / "log").read_text()
    assert "back into the queue" in log and "Resuming" in log and log.count("2 ranks × 1 thread") == 2, log
    long_work.assert_exact()
    variables = (long_work.folder / "rank-0.env").read_text()
    assert re.findall(r"^SLURM_(MEM_PER_.*|NTASKS_PER_.*|CPU_BIND=.*0x80)", variables, re.M) == ["MEM_PER_CPU=2048"]
    assert (long_work.folder / "plain").read_text() == "None\n"
