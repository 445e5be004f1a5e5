"""Run `train` as N workers on this machine: launch_local.py --workers=2 -- --gin_file=gin/demo.gin"""

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys


def worker_environments(count: int) -> list[dict[str, str]]:
    """TF_CONFIG for each worker of a cluster on free loopback ports."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        cluster = {"worker": [f"127.0.0.1:{held.getsockname()[1]}" for held in sockets]}
    tasks = ({"type": "worker", "index": index} for index in range(count))
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--gpus_per_worker", type=int, default=0, help="deal out the GPUs; by default, use none")
    parser.add_argument("train_flags", nargs="+", help="after --")
    flags = parser.parse_args()
    workers = []
    for index, environment in enumerate(worker_environments(flags.workers)):
        gpus = range(index * flags.gpus_per_worker, (index + 1) * flags.gpus_per_worker)
        environment = {**os.environ, **environment, "CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus))}
        line = [sys.executable, "-m", "xendec_tf.train", *flags.train_flags]
        workers.append(subprocess.Popen(line, env=environment, stdout=subprocess.DEVNULL if index else None))

    def forward(number: int, _: object) -> None:
        for worker in workers:
            worker.send_signal(number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, forward)
    statuses = [worker.wait() for worker in workers]
    return next((status if status > 0 else 128 - status for status in statuses if status), 0)


if __name__ == "__main__":
    sys.exit(main())
