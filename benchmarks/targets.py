"""Says whether a target was met, and makes the benchmark exit with 1 if any was not."""

_missed = []


def verdict(target, figure, is_met):
    print(f"{'met   ' if is_met else 'MISSED'} {target}: {figure}", flush=True)
    if not is_met:
        _missed.append(target)


def exit_status():
    return 1 if _missed else 0
