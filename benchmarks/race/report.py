"""The table of ratios and the picture, from the results in a folder."""

import json
from collections import defaultdict

import numpy as np

from benchmarks.race.sides import KARPENTER, OBSERVER, RABBET, SIDES, WITH_EXTENDER
from benchmarks.targets import verdict

TARGETS = {
    "shrink": {"mean bill": 0.93, "bill at the end": 0.97, "evictions": 0.6, "CPU seconds": 0.25},
    "waves": {
        "mean bill": 0.92,
        "bill at the end": 1,
        "evictions": 0.6,
        "pod-seconds not Ready": 1,
        "CPU seconds": 0.25,
    },
    "burst": {"seconds to the last launch": 0.1, "bill": 0.9, "CPU seconds": 0.1, "peak MiB": 1},
    "scale": {"seconds until all are Ready": 0.8},
    "drift": {"seconds": 1},
}
DRIFT_SECONDS = 150
FORECAST_ERROR = 0.03
_LINES = {
    KARPENTER: ("Karpenter", "#c2571a"),
    RABBET: ("Rabbet", "#1a62c2"),
    WITH_EXTENDER: ("With extender", "#2a8a57"),
    OBSERVER: ("Karpenter, observed", "#8a6d2a"),
}
_WIDTH, _HEIGHT, _LEFT, _TOP = 330, 150, 45, 50


def result_path(folder, scenario, side, seed):
    return folder / f"{scenario}-{side}-{seed}.json"


def load(folder, scenario, seeds):
    """By side and seed."""
    found = defaultdict(dict)
    for side in SIDES:
        for seed in seeds:
            if (path := result_path(folder, scenario, side, seed)).exists():
                found[side][seed] = json.loads(path.read_text())
    return dict(found)


def print_table(scenario, results):
    """Means over the seeds that a side has run. A ratio is the mean of each seed's own."""
    for side, runs in results.items():
        theirs = {} if side == KARPENTER else results.get(KARPENTER, {})
        print(f"\n{scenario}, {side}, seeds {', '.join(map(str, runs))}")
        for name in next(iter(runs.values()))["figures"]:
            values = {seed: run["figures"][name] for seed, run in runs.items()}
            shared = [seed for seed in runs if seed in theirs and theirs[seed]["figures"].get(name)]
            ratios = [values[seed] / theirs[seed]["figures"][name] for seed in shared]
            each = f"{np.mean(ratios):.2f} ({', '.join(f'{ratio:.2f}' for ratio in ratios)})" if ratios else ""
            print(f"  {name:<30}{np.mean(list(values.values())):10.2f}  {each}")
            if side == RABBET and ratios and (target := TARGETS.get(scenario, {}).get(name)):
                is_met = np.mean(ratios) <= target and (name != "mean bill" or max(ratios) <= 1)
                verdict(f"at most {target} of Karpenter's", each, is_met)
            if (side, scenario, name) == (RABBET, "drift", "seconds"):
                verdict(f"under {DRIFT_SECONDS}", f"{max(values.values()):.0f}", max(values.values()) < DRIFT_SECONDS)
            if scenario == "handover" and name != "nodes":
                verdict("none", f"{max(values.values())}", not any(values.values()))
    if OBSERVER in results:
        print_forecast(scenario, results[OBSERVER], results.get(RABBET, {}))


def print_forecast(scenario, observed, rabbets):
    """Both are by seed. A forecast above Rabbet's own bill promises too little, which is the side to err on."""
    print(f"\n{scenario}, observe mode, seeds {', '.join(map(str, observed))}")
    for kind, truth, whose in (("observed", observed, "Karpenter's"), ("forecast", rabbets, "Rabbet's")):
        for name in ("mean bill", "evictions") if (seeds := [seed for seed in observed if seed in truth]) else ():
            pairs = [(observed[seed]["figures"][f"{kind} {name}"], truth[seed]["figures"][name]) for seed in seeds]
            ratios = [said / true if true else np.nan for said, true in pairs]
            each = f"{np.mean(ratios):.3f} ({', '.join(f'{ratio:.3f}' for ratio in ratios)})"
            print(f"  {f'{kind} {name} over {whose}':<40}{each}")
            if (kind, name) == ("forecast", "mean bill"):
                verdict(f"from 1 to {1 + FORECAST_ERROR} of Rabbet's", each, 1 <= np.mean(ratios) <= 1 + FORECAST_ERROR)


def _panel(title, minutes, lines):
    highest = max(1, *(max(values) for values in lines.values()))
    unit = 10 ** np.floor(np.log10(highest))
    top = np.ceil(highest / unit * 2) / 2 * unit
    parts = [f'<text y="-10" font-weight="bold">{title}</text>']
    for share in (0, 0.5, 1):
        x, y = share * _WIDTH, (1 - share) * _HEIGHT
        parts.append(f'<path d="M0 {y}H{_WIDTH}" stroke="#ddd"/>')
        parts.append(f'<text x="-6" y="{y + 4}" text-anchor="end">{share * top:g}</text>')
        parts.append(f'<text x="{x}" y="{_HEIGHT + 16}" text-anchor="middle">{share * minutes[-1]:g} min</text>')
    for side, values in lines.items():
        points = zip(np.array(minutes) / minutes[-1] * _WIDTH, (1 - values / top) * _HEIGHT, strict=True)
        path = " ".join(f"{x:.0f},{y:.1f}" for x, y in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{_LINES[side][1]}" stroke-width="2"/>')
    return "\n".join(parts)


def picture(by_scenario):
    """An SVG of the bill and the evictions over time, as means of the seeds that every side has run."""
    parts, row_height, column_width = [], _HEIGHT + 60, _WIDTH + 80
    for row, (scenario, results) in enumerate(by_scenario.items()):
        seeds = set.intersection(*map(set, results.values()))
        for column, (key, title) in enumerate((("bill", "dollars an hour"), ("evictions", "evictions so far"))):
            series = {side: [runs[seed]["series"] for seed in seeds] for side, runs in results.items() if seeds}
            lines = {side: np.mean([each[key] for each in runs], axis=0) for side, runs in series.items()}
            if lines:
                panel = _panel(f"{scenario.capitalize()}: {title}", next(iter(series.values()))[0]["minutes"], lines)
                parts.append(f'<g transform="translate({_LEFT + column * column_width} {_TOP + row * row_height})">')
                parts += [panel, "</g>"]
    shown = [side for side in SIDES if any(side in results for results in by_scenario.values())]
    for index, (label, colour) in enumerate(map(_LINES.get, shown)):
        parts.append(f'<text x="{_LEFT + index * 110}" y="18" fill="{colour}" font-weight="bold">━ {label}</text>')
    size = f'width="{2 * column_width}" height="{_TOP - 25 + len(by_scenario) * row_height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#333">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
