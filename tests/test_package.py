import subprocess
import sys
from pathlib import Path

import tuq

ROOT = Path(__file__).parent.parent


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()


def test_every_public_name_loads_and_is_documented():
    assert [name for name in tuq.__all__ if not getattr(tuq, name).__doc__] == []


def test_the_core_changes_no_setting_and_loads_no_table_or_plot_library():
    code = """
import sys, jax
before = dict(jax.config.values)
import tuq
tuq.decompose, tuq.PBox, tuq.propagate, tuq.contnn, tuq.bnn, tuq.inn, tuq.sweep, tuq.calibrate
changed = [name for name, value in before.items() if jax.config.values[name] != value]
print(changed, [name for name in ("pandas", "matplotlib") if name in sys.modules])
"""
    assert python(code) == "[] []"


def test_the_command_line_loads_no_jax_until_a_command_runs():
    assert python("import sys, tuq.cli.main as m; m._parser(); print({'jax', 'numpy'} & set(sys.modules))") == "set()"


def test_an_unknown_experiment_lists_the_known_ones():
    made = subprocess.run(["make", "experiment", "NAME=nothing"], cwd=ROOT, capture_output=True, text=True)
    assert made.returncode != 0
    assert "dependency ood total truth uci" in made.stderr
