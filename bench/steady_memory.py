"""Trains a tiny model and a larger one for many steps, and compares the job's memory early and late in each run.

Checkpoints are off, as each takes a copy of the state until it is written.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sharded_memory import DEADLINE_S, POLL_S, note_peaks, write_inputs
from sharded_programs import wide_mlp

RUNS = {64: 100_000, 1024: 2_000}  # The steps for each width.
MOST_GROWTH = 1.01


def early_and_late(command: list[str]) -> tuple[float, float]:
    """The median memory of all the command's processes, over the third and the ninth tenth of its time."""
    samples = []
    with subprocess.Popen(["timeout", str(DEADLINE_S), *command]) as process:
        while process.poll() is None:
            sizes: dict[int, tuple[bool, int]] = {}
            note_peaks(process.pid, sizes)
            samples.append(sum(size for _, size in sizes.values()))
            time.sleep(POLL_S)
    if process.returncode != 0:
        sys.exit("podium run failed")
    tenth = len(samples) // 10
    return statistics.median(samples[2 * tenth : 3 * tenth]), statistics.median(samples[8 * tenth : 9 * tenth])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--podium", default="build/podium")
    options = parser.parse_args()
    growths = []
    print("width    steps  hosts  early MB  late MB")
    for width, steps in RUNS.items():
        with tempfile.TemporaryDirectory() as name:
            folder, (step, weights) = Path(name), wide_mlp(2, 2, width)
            (folder / "model.mlir").write_text(step.text(weights))
            write_inputs(step, folder / "in")
            words = [
                options.podium,
                "run",
                folder / "model.mlir",
                "--inputs",
                folder / "in",
                "--outputs",
                folder / "out",
            ]
            words += ["--steps", steps, "--carry", len(weights), "--cache", folder / "cache", "--checkpoint-every", 0]
            for hosts in (1, 2):
                early, late = early_and_late([*map(str, words), "--hosts", str(hosts)])
                print(f"{width:5}  {steps:7}  {hosts:5}  {early / 1e6:8.1f}  {late / 1e6:7.1f}", flush=True)
                growths.append(late / early)
    return int(max(growths) > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
