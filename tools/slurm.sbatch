#!/bin/bash
# One worker a node, each with all of the node's GPUs. From a folder that all nodes share:
#   sbatch --nodes=4 tools/slurm.sbatch --gin_file=gin/enfr_big.gin
# A corpus that is not yet prepared gets a job of its own, without GPUs. PREPARE_OPTIONS adds to that job's options.
#SBATCH --job-name=xendec
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append

recipe=()  # the flags that `prepare` takes too
for word in "$@"; do
  case $word in
    --gin_file | --gin_param | --data_dir | --download_dir) flag=$word; continue ;;
    --gin_file=* | --gin_param=* | --data_dir=* | --download_dir=*) recipe+=("$word") ;;
    *) [ -z "$flag" ] || recipe+=("$flag=$word") ;;
  esac
  flag=
done

python - "${recipe[@]}" <<'PYTHON'
import sys
from xendec_tf import cli

def check(flags):
    cli.import_tensorflow()
    from xendec_tf.data.corpus import is_prepared
    from xendec_tf.training import config

    data = config.load(flags.gin_file, flags.gin_param, {"Data.data_dir": flags.data_dir}).data
    return 0 if is_prepared(data.folder) else 3

parser = cli.Parser("train", None)
parser.add_gin(required=True)
sys.exit(cli.run(parser, check, None))
PYTHON
status=$?

if [ "$status" -eq 3 ]; then
  # Preparing can take hours. This job gives its GPUs back, and is held until the other one releases or cancels it.
  # shellcheck disable=SC2086
  sbatch --job-name=xendec-prepare --nodes=1 --ntasks=1 --cpus-per-task=8 --mem=64G --time=12:00:00 \
    ${SLURM_JOB_ACCOUNT:+--account="$SLURM_JOB_ACCOUNT"} $PREPARE_OPTIONS <<JOB || exit
#!/bin/bash
python -m xendec_tf.prepare $(printf '%q ' "${recipe[@]}") || { scancel $SLURM_JOB_ID; exit 1; }
while squeue --noheader --jobs=$SLURM_JOB_ID --states=RUNNING,COMPLETING | grep -q .; do sleep 5; done
scontrol release $SLURM_JOB_ID
JOB
  echo "That job prepares the corpus. This one is held until it has."
  exec scontrol requeuehold "$SLURM_JOB_ID"
fi
[ "$status" -eq 0 ] || exit "$status"

# Five minutes before the time limit, the workers get SIGTERM, save, and exit with 143. Some sites would kill the rest
# when the first has left, which hides that status.
srun --kill-on-bad-exit=0 python -m xendec_tf.train "$@"
status=$?
if [ "$status" -eq 143 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
