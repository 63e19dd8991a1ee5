"""A prompt that was made with today's date would have that date for ever."""

import datetime
import re

from .output import Output

FORMATS = ("%Y-%m-%d", "%A, %B %d, %Y", "%B %d, %Y", "%a %b %d, %Y", "%d %B %Y", "%m/%d/%Y", "%d/%m/%Y")
WEEKDAY = r"(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day,? )?"
TIME = r"([ T]\d\d:\d\d(?::[\d.]*\d)?)?"
REPLACEMENT = "(see the end of the user's message)"


def move_out(agent: str, prompt: str, output: Output) -> tuple[str, str | None]:
    """The prompt without today's date, and the `run_prompt` that gives it. A date that the code spells out stays."""
    today = datetime.date.today()
    padded = [today.strftime(form) for form in FORMATS]
    computed = [date for date in (*padded, *(it.replace(" 0", " ") for it in padded)) if date not in output.source]
    pattern = re.compile(WEEKDAY + "(?:" + "|".join(map(re.escape, ["{date}", *computed])) + ")" + TIME)
    lines = []
    for line in prompt.split("\n"):
        lines.append(pattern.sub(REPLACEMENT, line))
        if lines[-1] != line:
            instead = "`run_prompt` now gives it with each message. Check that the line still reads well."
            output.note(f"The date in the prompt of `{agent}`, in: {_short(line)}", instead)
        elif str(today.year) in line and line.strip() not in output.source:
            instead = "If your code filled it in, move it to `run_prompt`, which has `{date}` and `{time}`."
            output.note(f"What may be a date in the prompt of `{agent}`, in: {_short(line)}", instead)
    times = pattern.findall(prompt)
    run_prompt = "Today's date is {date}" + (", and the time is {time} UTC." if any(times) else ".")
    return "\n".join(lines), run_prompt if times else None


def _short(line: str) -> str:
    """It is cut between words, since a part of a key would not be starred out."""
    words = line.split()
    return " ".join(words[:20]) + (" …" if words[20:] else "")
