"""Run us and each installed peer in turns, and print the ratios with their spread.

Needs an idle machine. docs/performance.md says how to install the peers.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

TOOLS = Path(__file__).resolve().parent
BASE = "--layers 6 --d_model 512 --ffn 2048 --heads 8 --vocab 32000 --length 32"
STEP = f"{BASE} --batch 64 --steps 5"
# The model and batch of gin/multi30k_ende_transformer.gin.
SMALL = "--layers 3 --d_model 128 --ffn 512 --heads 4 --vocab 4000 --length 64 --steps 12"
SMALL_PLAIN = f"{SMALL} --batch 48 --objective transformer"
MIDDLE = "--layers 2 --d_model 256 --ffn 1024 --heads 4 --vocab 8000 --length 32"

# Name: whose Python runs it, and the script with its flags. Those that are compared stand next to each other.
JOBS = {
    "f2_bfloat16": ("ours", f"time_step.py {STEP} --precision bfloat16"),
    "lingvo_f2": ("lingvo", f"peers/time_lingvo.py {STEP} --objective xendec --no_checks"),
    "f2_float32": ("ours", f"time_step.py {STEP} --precision float32"),
    "plain_4096": ("ours", f"time_step.py {STEP} --objective transformer --accumulation 2"),
    "lingvo_plain": ("lingvo", f"peers/time_lingvo.py {STEP} --objective transformer --no_checks"),
    "plain": ("ours", f"time_step.py {STEP} --objective transformer"),
    "pytorch_bfloat16": ("pytorch", f"peers/time_pytorch.py {STEP} --bfloat16"),
    "pytorch": ("pytorch", f"peers/time_pytorch.py {STEP}"),
    "opennmt_plain": ("opennmt", f"peers/time_opennmt_tf.py {STEP}"),
    "pipeline": ("ours", "time_pipeline.py"),
    "opennmt_beam": ("opennmt", f"peers/time_opennmt_tf.py {BASE} --search"),
    "beam": ("ours", f"time_translation.py {BASE}"),
    "accumulate_1": ("ours", f"time_step.py {MIDDLE} --batch 32 --steps 5"),
    "accumulate_10": ("ours", f"time_step.py {MIDDLE} --batch 32 --steps 4 --accumulation 10"),
    "lines_1": ("ours", f"time_translation.py {MIDDLE} --lines 128"),
    "lines_10": ("ours", f"time_translation.py {MIDDLE} --lines 1280"),
    "start": ("ours", "time_start.py"),
}
for precision, flag in (("float32", ""), ("bfloat16", "--bfloat16")):
    JOBS |= {
        f"small_{precision}": ("ours", f"time_step.py {SMALL_PLAIN} --precision {precision}"),
        f"small_eager_{precision}": ("pytorch", f"peers/time_pytorch.py {SMALL} --batch 48 {flag}"),
        f"small_compiled_{precision}": ("pytorch", f"peers/time_pytorch.py {SMALL} --batch 48 {flag} --compile"),
    }
PLAIN_PEERS = "lingvo_plain", "pytorch_bfloat16", "pytorch", "opennmt_plain"
HAS_BFLOAT16 = bool({"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()))
F2 = "f2_bfloat16" if HAS_BFLOAT16 else "f2_float32"  # as `train` would choose

Turn = dict[str, dict[str, float]]


def ratio_of(first: str, second: str, figure: str = "seconds") -> Callable[[Turn], float]:
    return lambda turn: turn[first][figure] / turn[second][figure]


def against_fastest(turn: Turn) -> float:
    return min(turn[peer]["seconds"] for peer in PLAIN_PEERS if peer in turn) / turn["plain"]["seconds"]


def against_pytorch(precision: str) -> Callable[[Turn], float]:
    ratios = [ratio_of(f"small_{kind}_{precision}", f"small_{precision}") for kind in ("eager", "compiled")]
    return lambda turn: min(ratio(turn) for ratio in ratios)


ROWS: dict[str, Callable[[Turn], float]] = {
    "Seconds to the demo's first update": lambda turn: turn["start"]["seconds"],
    "Small plain step in float32: speed against PyTorch's": against_pytorch("float32"),
    "Small plain step in bfloat16: speed against PyTorch's": against_pytorch("bfloat16"),
    "F2 step, ours in bfloat16: speed against Lingvo's": ratio_of("lingvo_f2", "f2_bfloat16"),
    "F2 step, ours in bfloat16: peak memory against Lingvo's": ratio_of("f2_bfloat16", "lingvo_f2", "peak_rss_mb"),
    "Plain Transformer step: speed against the fastest peer's": against_fastest,
    "F2 step, both in float32: speed against Lingvo's": ratio_of("lingvo_f2", "f2_float32"),
    "F2 step, both in float32: peak memory against Lingvo's": ratio_of("f2_float32", "lingvo_f2", "peak_rss_mb"),
    "Updates a second: F2 at 3 x 2,048 tokens over plain at 4,096": ratio_of("plain_4096", F2),
    "Share of positions that hold real tokens": lambda turn: turn["pipeline"]["fill"],
    "Tokens a second: the pipeline over the step": ratio_of("pipeline", F2, "parallel_tokens_per_second"),
    "Beam-4 translation: speed against OpenNMT-tf's": ratio_of("opennmt_beam", "beam"),
    "Ten times the accumulation: time": ratio_of("accumulate_10", "accumulate_1"),
    "Ten times the accumulation: memory": ratio_of("accumulate_10", "accumulate_1", "peak_rss_mb"),
    "Ten times the lines: time": ratio_of("lines_10", "lines_1"),
    "Ten times the lines: memory": ratio_of("lines_10", "lines_1", "peak_rss_mb"),
}


def table(turns: list[Turn]) -> str:
    lines = ["| Measure | Median | Range |", "|---|---|---|"]
    for title, ratio in ROWS.items():
        try:
            values = sorted(map(ratio, turns))
        except (KeyError, ValueError):  # a job that it needs did not run
            continue
        shown = [f"{x:,.{2 if x < 100 else 0}f}" for x in (statistics.median(values), values[0], values[-1])]
        lines.append("| {} | {} | {} to {} |".format(title, *shown))
    lines += ["", "| Job | Seconds | Peak MB |", "|---|---|---|"]
    for name in (name for name in turns[0] if "peak_rss_mb" in turns[0][name]):
        seconds = statistics.median(turn[name]["seconds"] for turn in turns)
        peak = statistics.median(turn[name]["peak_rss_mb"] for turn in turns)
        lines.append(f"| `{name}` | {seconds:.3f} | {peak:,.0f} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, metavar="DIR", help="holds the environments lingvo/, opennmt/, pytorch/")
    parser.add_argument("--turns", type=int, default=3)
    suited = [name for name in JOBS if HAS_BFLOAT16 or "bfloat16" not in name]
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=suited, metavar="JOB")
    flags = parser.parse_args()
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # we turn it on, so the peers get it too
    turns: list[Turn] = [{} for _ in range(flags.turns)]
    for turn in turns:
        for name in flags.jobs:
            owner, line = JOBS[name]
            python = Path(sys.executable) if owner == "ours" else (flags.peers or TOOLS) / owner / "bin/python"
            if python.exists():
                script, *arguments = line.split()
                done = subprocess.run([python, TOOLS / script, *arguments], capture_output=True, text=True)
                if done.returncode:
                    sys.exit(f"{name} failed:\n{done.stderr[-2000:]}")
                turn[name] = json.loads(done.stdout.splitlines()[-1])
            print(
                name,
                json.dumps(turn.get(name, "skipped: its peer is not given")),
                file=sys.stderr,
                flush=True,
            )
    print(table(turns))


if __name__ == "__main__":
    main()
