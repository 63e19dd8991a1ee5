"""Writes a Markdown report on a CSV file, or on those in a folder: summarize.py SOURCE REPORT"""

import csv
import io
import re
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path

NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
LOOKS_LIKE_A_FIGURE = re.compile(r"\W*\d[\d.,' ]*\W*")
MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
NAMES_A_LABEL = re.compile(r"(^|[\W_])(id|zip|code|postcode|no|number|phone|year)$", re.IGNORECASE)
NAMES_A_SUM = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def read_table(path: Path) -> list[list[str]]:
    # Excel may put the delimiter on a line of its own.
    text = re.sub(r"\Asep=.", "", path.read_text(encoding="utf-8-sig"))
    first_line = text.lstrip().partition("\n")[0]
    delimiter = max(",;\t", key=lambda mark: len(next(csv.reader([first_line], delimiter=mark), [])))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    rows: list[list[str]] = []
    for cells in reader:
        if not "".join(cells).strip():
            continue
        if rows and len(cells) != len(rows[0]):
            raise ValueError(f"line {reader.line_num} has {len(cells)} cells, and there are {len(rows[0])} headings")
        rows.append([cell.strip() for cell in cells])
    if len(rows) < 2 or any(NUMBER.fullmatch(cell) and not re.fullmatch(r"20\d\d", cell) for cell in rows[0]):
        raise ValueError("it needs a row of headings that are words, and a row of data")
    return rows


def describe(heading: str, cells: list[str]) -> str:
    filled = [cell for cell in cells if cell]
    if not filled:
        return "empty"
    if NAMES_A_LABEL.search(heading):
        return f"{len(set(filled))} different"
    if words := [cell for cell in filled if not NUMBER.fullmatch(cell)]:
        if len(words) < len(filled) or all(map(LOOKS_LIKE_A_FIGURE.fullmatch, words)):
            return f"not added up, since “{words[0]}” is no plain number such as 1234.5"
        return "most often " + ", ".join(f"{word} ({count})" for word, count in Counter(words).most_common(3))
    dotted = [cell for cell in filled if "." in cell]
    if dotted and all(map(MAY_BE_THOUSANDS.fullmatch, dotted)):
        return f"not added up, since the dot in “{dotted[0]}” may mark decimals or thousands"
    numbers = [Decimal(cell) for cell in filled]
    return f"total {sum(numbers)}, from {min(numbers)} to {max(numbers)}"


def section(path: Path) -> str:
    headings, *all_rows = read_table(path)
    rows = [row for row in all_rows if not NAMES_A_SUM.fullmatch(row[0])]
    left_out = f", without {len(all_rows) - len(rows)} of totals" if len(rows) < len(all_rows) else ""
    columns = (f"- **{name}**: {describe(name, [row[at] for row in rows])}" for at, name in enumerate(headings))
    return f"## {path}\n\nRows: {len(rows)}{left_out}\n\n" + "\n".join(columns) + "\n"


def main(source: Path, report: Path) -> None:
    tables = sorted(source.rglob("*.[cC][sS][vV]")) if source.is_dir() else [source]
    sections, faults = {}, []
    for table in tables:
        try:
            sections[table] = section(table)
        except UnicodeDecodeError:
            faults.append(f"{table} is left out: it is not UTF-8. Save it as “CSV UTF-8”.")
        except (OSError, ValueError, csv.Error) as fault:
            faults.append(f"{table} is left out: {fault}.")
    if not sections:
        sys.exit("\n".join(faults) or "There is no CSV file. Send one with your message.")
    report.parent.mkdir(parents=True, exist_ok=True)
    report.write_text("\n".join(["# Report\n", *sections.values(), *faults]), encoding="utf-8")
    print(f"Wrote {report}, on {', '.join(map(str, sections))}.", *faults, sep="\n")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
