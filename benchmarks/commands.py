"""Wall time and peak memory of the commands, each in a new process, on generated data.

Each command runs twice: with an empty compilation cache, and again with what that run compiled.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table


def write_table(path: Path, rows: int) -> None:
    """Eight columns of numbers, one of text, and a noisy target."""
    import pandas as pd

    random = np.random.default_rng(rows)
    x, site = random.normal(size=(rows, 8)), random.integers(3, size=rows)
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + site + random.normal(0, 0.3, rows)
    table = pd.DataFrame(x).add_prefix("x").assign(site=np.array(["north", "east", "west"])[site], y=y)
    table.round(4).to_csv(path, index=False)


def write_members(path: Path, rows: int) -> None:
    """Five members' probabilities of ten classes."""
    from scipy.special import softmax

    random = np.random.default_rng(rows)
    logits = 3 * random.standard_normal((rows, 10), np.float32) + random.standard_normal((5, rows, 10), np.float32)
    np.save(path, softmax(logits, -1))


def measure(command: str, folder: Path, cache: str) -> tuple[float, float]:
    """The seconds and the peak mebibytes of one run."""
    settings = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.2"}
    arguments, start = [sys.executable, "-m", "tuq", *command.split()], time.perf_counter()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(arguments, cwd=folder, env=os.environ | settings, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise RuntimeError((folder / "log").read_text())
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    sizes, rows = parser.parse_args().rows, []
    commands = ["--help", "fit 1030.csv --target y --out model.tuq"]
    commands += [f"predict model.tuq {size}.csv --out out.csv" for size in sizes]
    commands += [f"decompose {size}.npy --out out.csv" for size in sizes]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child's peak memory starts from its parent's, so the data and its libraries stay in another process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(write_table, [folder / f"{size}.csv" for size in (1030, *sizes)], (1030, *sizes)))
            list(pool.map(write_members, [folder / f"{size}.npy" for size in sizes], sizes))
        for command in commands:
            cache = tempfile.mkdtemp(dir=folder)
            (first, memory), (again, _) = (measure(command, folder, cache) for _ in range(2))
            rows.append({"Command": f"tuq {command}", "First run, s": first, "Again, s": again, "Peak, MiB": memory})
    print_table("The command line", rows)


if __name__ == "__main__":
    main()
