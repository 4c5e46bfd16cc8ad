#!/bin/bash
# Usage: sbatch [--ntasks=N] [--time=T] jobs/train.sbatch [COMMAND] ARGUMENTS...
# The command is train, unless it is named: grow, update, merge, prune, sums, predict or evaluate.
#
# ======== Site settings: edit only from here to the next line of = signs ========
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=1
#SBATCH --time=04:00:00
##SBATCH --mem-per-cpu=2G
##SBATCH --partition=NAME
##SBATCH --account=NAME
# Seconds before the time limit at which to stop. They must cover a checkpoint, and SLURM's timer is coarse.
#SBATCH --signal=USR1@180
#SBATCH --job-name=elmmpi-train
#SBATCH --requeue
#SBATCH --open-mode=append

# Modules and environments are inherited from the shell that submits. Load any others here.
python=python
mpi= # for srun --mpi; if empty, it follows from the MPI library
# ================================================================================

set -u
command=train
case ${1-} in train | grow | update | merge | prune | sums | predict | evaluate) command=$1 && shift ;; esac

if [[ -z $mpi ]]; then
    library=$("$python" -c 'import mpi4py; mpi4py.rc.initialize = False
from mpi4py import MPI; print(MPI.Get_library_version().rstrip("\0"))') || {
        echo "$python cannot load MPI. Activate elmmpi's environment and the MPI module, then submit." >&2
        exit 2
    }
    case $library in
        *CRAY*) mpi=cray_shasta ;;
        *"Open MPI"* | *--with-pmi=pmix* | *--with-pmix=/* | *--with-pmix[[:space:]]*) mpi=pmix ;;
        *) mpi=pmi2 ;;
    esac
fi

# Or srun would apply sbatch's --export once more, and withhold what this script sets.
export SLURM_EXPORT_ENV=ALL SRUN_EXPORT_ENV=ALL

# One task of an array has the number of the whole array, so it needs its index too.
job=$SLURM_JOB_ID
[[ $job != "${SLURM_ARRAY_JOB_ID-}" ]] || job+=_$SLURM_ARRAY_TASK_ID

# A job submitted from inside another inherits its variables, and srun takes them as options. SLURM's record of the
# job tells which are its own.
record=$(scontrol show job "$job")
keep_if() { [[ $record =~ $1 ]] || unset "$2"; }
keep_if 'MinMemoryCPU=[1-9]' SLURM_MEM_PER_CPU
keep_if 'MinMemoryNode=[1-9]' SLURM_MEM_PER_NODE
keep_if 'NtasksPerN:B:S:C=[1-9]' SLURM_NTASKS_PER_NODE
keep_if 'ReqB:S:C:T=[^ ]*:[1-9][0-9]*[[:space:]]' SLURM_THREADS_PER_CORE
[[ $record != *" Restarts=0 "* ]] || unset SLURM_RESTART_COUNT
# The step then sees all GPUs that the job has on a node, and each rank takes one.
unset SLURM_{MEM,CPUS,NTASKS}_PER_GPU "${!SLURM_GPU@}"
if [[ -n ${SLURM_STEP_ID-} ]]; then # submitted from inside a step
    unset "${!SLURM_CPU_BIND@}" "${!SLURM_MEM_BIND@}" "${!OMPI_COMM_WORLD_@}" PMI_{FD,PORT,RANK,SIZE} MPI_LOCALNRANKS
fi

threads=${SLURM_CPUS_PER_TASK:-1}
export OMP_NUM_THREADS=$threads OPENBLAS_NUM_THREADS=$threads MKL_NUM_THREADS=$threads

# --restart holds for the first start only: a requeued job must go on from its checkpoint.
arguments=()
for argument; do
    [[ $argument == --restart && ${SLURM_RESTART_COUNT:-0} -gt 0 ]] || arguments+=("$argument")
done

# elmmpi touches this file whenever a checkpoint holds new work.
export ELMMPI_PROGRESS_FILE=$PWD/.elmmpi-progress-$SLURM_JOB_ID
rm -f "$ELMMPI_PROGRESS_FILE"

# MPICH names its shared memory after the step, and trips over what killed ranks left. So each start takes a new step.
if [[ $mpi == pmi2 ]]; then
    for ((i = 0; i < ${SLURM_RESTART_COUNT:-0}; i++)); do srun --nodes=1 --ntasks=1 --mpi=none true; done
fi

srun --mpi="$mpi" --cpus-per-task="$threads" --kill-on-bad-exit=1 "$python" -m "elmmpi.$command" "${arguments[@]}" &
step=$! cancelled=
trap 'kill -USR1 $step 2>/dev/null' USR1
trap 'cancelled=yes' TERM # stay until the ranks have written their checkpoint
while kill -0 $step 2>/dev/null; do wait $step; done
wait $step
status=$?

if rm "$ELMMPI_PROGRESS_FILE" 2>/dev/null && [[ $status == 75 && -z $cancelled ]]; then
    echo "Stopped with a checkpoint, so job $SLURM_JOB_ID goes back into the queue." >&2
    scontrol requeue "$job"
elif [[ $status == 75 && -z $cancelled ]]; then
    echo "No progress in this job, so it is not requeued. Submit it again with more time or more ranks." >&2
fi
exit $status
