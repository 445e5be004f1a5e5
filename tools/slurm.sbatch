#!/bin/bash
# One worker a node, each with all of the node's GPUs. From a folder that all nodes share:
#   sbatch --nodes=4 tools/slurm.sbatch --gin_file=gin/enfr_big.gin
#SBATCH --job-name=xendec
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Five minutes before the time limit, the workers get SIGTERM, save, and exit with 143.
srun python -m xendec_tf.train "$@"
status=$?
if [ "$status" -eq 143 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
