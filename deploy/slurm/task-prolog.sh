#!/bin/sh
# Puts every task of a Slurm node under `cudaguard serve`. In slurm.conf:
#
#   TaskProlog=/etc/slurm/cudaguard-task-prolog.sh
#
# Slurm runs it as the job's user, and gives the task the variables that it prints.
library=/var/lib/cudaguard/lib/libcudaguard.so
dir=/run/cudaguard/jobs

# On a node without cudaguard, the job runs as it is.
[ -r "$library" ] && [ -d "$dir" ] || exit 0

# A task of srun inherits what this gave the batch script.
case ${LD_PRELOAD:-} in
*"$library"*) ;;
*) echo "export LD_PRELOAD=$library${LD_PRELOAD:+:$LD_PRELOAD}" ;;
esac
echo "export NVTX_INJECTION64_PATH=${NVTX_INJECTION64_PATH:-$library}"
echo "export CUDAGUARD_DIR=$dir"
echo "export CUDAGUARD_CONTROLLED=1"
# The job's tasks on this node share one run and one quota. A rule matches it by `job: NAME.*`.
echo "export CUDAGUARD_JOB=$(printf %s "${SLURM_JOB_NAME:-slurm}" | tr -c '[:alnum:]._-' _).$SLURM_JOB_ID"
