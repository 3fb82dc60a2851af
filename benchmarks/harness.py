"""Timing, peers' environments and tables, shared by every benchmark."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent


def seconds(call: Callable[[], object], budget: float = 1.0) -> float:
    """The best wall time of ``call`` over about ``budget`` seconds, after a first call that warms it up."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < budget:
        times.append(once(call))
    return min(times[1:])


def once(call: Callable[[], object]) -> float:
    """The wall time of one call, which must wait for its own result."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peak_mebibytes() -> float:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def run_peer(environment: str, module: str, *arguments: object) -> Any:
    """Run ``benchmarks.peers.<module>`` in ``.peers/<environment>`` and return the JSON on its last line."""
    python = ROOT / ".peers" / environment / "bin" / "python"
    command = [str(python), "-m", f"benchmarks.peers.{module}", *map(str, arguments)]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Print ``rows`` as a Markdown table."""
    print(f"\n## {title}\n\n| {' | '.join(rows[0])} |\n|{'---|' * len(rows[0])}")
    for row in rows:
        print(f"| {' | '.join(map(_cell, row.values()))} |", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
