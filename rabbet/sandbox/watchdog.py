"""Takes a temporary sandbox down if its owner dies without doing so, as on SIGKILL.

Run as `python -m rabbet.sandbox.watchdog DIR`, with a pipe from the owner as standard input.
"""

import shutil
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.stdin.read()
    from rabbet.sandbox.processes import ProcessTable

    root = Path(sys.argv[1])
    processes = ProcessTable(root / "run", root / "logs")
    processes.stop(processes.names(), grace_seconds=0)
    shutil.rmtree(root, ignore_errors=True)
