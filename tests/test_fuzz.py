import os
import subprocess
import sys
from pathlib import Path


def test_no_mangled_input_crashes_stalls_or_swells_a_parser():
    # Each BLAS thread reserves memory, which would count against the limit on a machine with many cores.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    argv = [sys.executable, "-m", "tests.fuzz", "150", "0"]
    done = subprocess.run(argv, cwd=Path(__file__).parent.parent, env=environment, capture_output=True, text=True)
    assert done.stdout.endswith("150 rounds\n"), done.stderr[-4000:]
