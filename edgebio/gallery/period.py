"""The times that a user types to filter the log."""

import math
import re
from datetime import date, datetime, time, timedelta

from edgebio.errors import InputError

_DAYS_AGO = {"today": 0, "yesterday": 1}
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_period(since: str | None, until: str | None) -> tuple[float, float]:
    """Seconds since 1970. A date stands for the start of that day, and times are local."""
    start = -math.inf if since is None else _parse(since)
    end = math.inf if until is None else _parse(until)
    if end <= start:
        raise InputError("--until must be later than --since. A date means the start of that day")
    return start, end


def _parse(text: str) -> float:
    word = text.strip().lower()
    if word in _DAYS_AGO:
        return datetime.combine(date.today() - timedelta(_DAYS_AGO[word]), time()).timestamp()
    if ago := re.fullmatch(r"([0-9]{1,9}) ?([smhdw])", word):
        return datetime.now().timestamp() - int(ago[1]) * _UNITS[ago[2]]
    try:
        # Python 3.10 does not read the Z.
        return datetime.fromisoformat(word.upper().replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError):
        raise InputError(
            f"{text!r} is not a time. Write 2026-03-09, '2026-03-09 08:30', today, yesterday, "
            "or an age such as 2h or 7d"
        ) from None
