"""The CPU and memory of processes, from /proc."""

import os
import re
from pathlib import Path


def cpu_seconds(pids):
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(ticks) for each in fields for ticks in each[11:13]) / os.sysconf("SC_CLK_TCK")


def memory_mib(pids, field):
    """`field` is VmRSS for now, or VmHWM for the peak."""
    return sum(int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) for pid in pids) / 1024
