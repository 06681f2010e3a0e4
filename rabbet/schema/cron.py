"""Budget schedules, in the cron dialect that Karpenter reads (the Go library robfig/cron).

cronsim, which evaluates them here, follows Debian's cron. The two differ in corners, so each schedule is checked
against the first and rewritten into a form that means the same in the second.
"""

import re
from datetime import UTC, datetime
from functools import lru_cache

from cronsim import CronSim, CronSimError

from rabbet.schema.fields import RefusalError

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_FIELDS: tuple[tuple[str, int, int, tuple[str, ...]], ...] = (
    ("minute", 0, 59, ()),
    ("hour", 0, 23, ()),
    ("day of the month", 1, 31, ()),
    ("month", 1, 12, _MONTHS),
    ("day of the week", 0, 6, _DAYS),
)
_RANGE = re.compile(r"(?:[*?]|([0-9]{1,4}|[a-z]{3})(?:-([0-9]{1,4}|[a-z]{3}))?)(?:/([0-9]{1,4}))?")
_FIVE_FIELDS = 'write minute, hour, day of the month, month and day of the week, as in "0 9 * * mon-fri"'


@lru_cache(maxsize=256)
def standard_schedule(schedule: str) -> str:
    """The schedule as five fields, each `*` or a list of numbers. Raises RefusalError."""
    if schedule.startswith(("TZ=", "CRON_TZ=")):
        raise RefusalError("names a time zone", "leave it out and write the time in UTC")
    if schedule.startswith("@") and schedule not in MACROS:
        raise RefusalError("is not a known shorthand", f"use {', '.join(MACROS)}, or five cron fields")
    written = MACROS.get(schedule, schedule).lower().split()
    if len(written) != len(_FIELDS):
        raise RefusalError(f"has {len(written)} fields, but a cron schedule has five", _FIVE_FIELDS)
    fields = [_standard_field(text, *field) for text, field in zip(written, _FIELDS, strict=True)]
    try:
        CronSim(" ".join(fields), datetime(2000, 1, 1, tzinfo=UTC))
    except CronSimError:
        raise RefusalError("never comes round", "choose a day that the month has") from None
    return " ".join(fields)


def _standard_field(text: str, noun: str, lowest: int, highest: int, words: tuple[str, ...]) -> str:
    known = {str(number): number for number in range(lowest, highest + 1)}
    known |= {word: number for number, word in enumerate(words, start=lowest)}
    numbers: set[int] = set()
    is_star = False
    for part in [part for part in text.split(",") if part] or [text]:
        match = _RANGE.fullmatch(part)
        first, last, step = (each and (each.lstrip("0") or "0") for each in match.groups()) if match else ("", "", "")
        start = lowest if first is None else known.get(first)
        end = known.get(last) if last else highest if first is None or step else start
        if start is None or end is None or start > end or step == "0":
            span = f"{lowest} to {highest}" + (f" or {words[0]} to {words[-1]}" if words else "")
            fix = f"use {span}, in lists (a,b), rising ranges (a-b) or steps (*/2)"
            raise RefusalError(f"is not a cron schedule: its {noun} cannot be {part[:20]!r}", fix)
        is_star |= first is None and step in (None, "1")
        numbers.update(range(start, end + 1, int(step or 1)))
    return "*" if is_star else ",".join(map(str, sorted(numbers)))
