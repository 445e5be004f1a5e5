"""The workers of a Slurm step, from its variables.

TensorFlow's resolver sorts the hosts as text, so that gpu10 comes before gpu9 and tasks take each other's addresses.
"""

import os
import re

from xendec_tf.core.errors import UserError

_FIRST_PORT, _PORT_BLOCKS, _PORTS_A_JOB = 20_000, 300, 32


def expand_hosts(hostlist: str) -> list[str]:
    """`gpu[9-10],rack[1,3]-n[08-09]`, in Slurm's order."""
    return [host for pattern in re.findall(r"(?:[^,\[]|\[.*?\])+", hostlist) for host in _expand(pattern)]


def _expand(pattern: str) -> list[str]:
    if not (found := re.fullmatch(r"(.*?)\[(.*?)\](.*)", pattern)):
        return [pattern]
    head, spans, tail = found.groups()
    return [
        head + str(number).zfill(len(ends[0])) + rest
        for ends in (span.split("-") for span in spans.split(","))
        for number in range(int(ends[0]), int(ends[-1]) + 1)
        for rest in _expand(tail)
    ]


def step_workers() -> tuple[list[str], int] | None:
    """Every task's address, node by node, and this task's place among them. None outside a step of several tasks."""
    variables = os.environ
    try:
        if (tasks := int(variables.get("SLURM_STEP_NUM_TASKS", 1))) == 1:
            return None
        repeated = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables["SLURM_STEP_TASKS_PER_NODE"])  # such as 2(x3),1
        counts = [int(count) for count, times in repeated for _ in range(int(times or 1))]
        nodes = zip(expand_hosts(variables["SLURM_STEP_NODELIST"]), counts, strict=True)
        hosts = [host for host, count in nodes for _ in range(count)]
        if "SLURM_NODEID" in variables and "SLURM_LOCALID" in variables:  # the rank may go round the nodes instead
            place = sum(counts[: int(variables["SLURM_NODEID"])]) + int(variables["SLURM_LOCALID"])
        else:
            place = int(variables["SLURM_PROCID"])
        if not place < len(hosts) == tasks:
            raise ValueError(f"task {place} of {tasks}, but room for {len(hosts)}")
        # The ports follow the job's number, so that two jobs on one node do not meet.
        first = _FIRST_PORT + int(variables.get("SLURM_JOB_ID", 0)) % _PORT_BLOCKS * _PORTS_A_JOB
    except (KeyError, ValueError) as error:
        raise UserError(f"cannot find the workers in Slurm's variables ({error}); start them with srun") from None
    return [f"{host}:{first + task % _PORTS_A_JOB}" for task, host in enumerate(hosts)], place
