"""Run every benchmark, or those named, each in a process of its own."""

import subprocess
import sys

TOPICS = (
    "training",
    "models",
    "sampling",
    "entropy",
    "random_sets",
    "propagation",
    "pboxes",
    "features",
    "commands",
    "robustness",
    "truth",
)

if unknown := set(sys.argv[1:]) - set(TOPICS):
    sys.exit(f"no benchmark is called {unknown.pop()}; there are {', '.join(TOPICS)}")
sys.exit(
    max(subprocess.run([sys.executable, "-m", f"benchmarks.{topic}"]).returncode for topic in sys.argv[1:] or TOPICS)
)
