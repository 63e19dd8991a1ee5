"""Writes a Markdown report on a CSV file, or on those in a folder: summarize.py SOURCE REPORT"""

import csv
import io
import re
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path

NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def read_table(path: Path) -> list[list[str]]:
    text = path.read_text(encoding="utf-8-sig").lstrip("\r\n")
    # Spreadsheets use semicolons where the comma is the decimal mark.
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    cells = ([cell.strip() for cell in row] for row in csv.reader(io.StringIO(text), delimiter=delimiter, strict=True))
    rows = [row for row in cells if any(row)]
    if len(rows) < 2:
        raise ValueError("it needs a row of headings, and one of data")
    for number, row in enumerate(rows, start=1):
        if len(row) != len(rows[0]):
            raise ValueError(f"row {number} has {len(row)} cells, and there are {len(rows[0])} headings")
    return rows


def describe(cells: list[str]) -> str:
    filled = [cell for cell in cells if cell]
    if not filled:
        return "empty"
    words = [cell for cell in filled if not NUMBER.fullmatch(cell)]
    if not words:
        numbers = [Decimal(cell) for cell in filled]
        return f"total {sum(numbers)}, from {min(numbers)} to {max(numbers)}"
    if len(words) < len(filled) or all(re.fullmatch(r"[^\w]*\d[\d.,' ]*[^\w]*", word) for word in words):
        return f"not added up, since “{words[0]}” is no plain number such as 1234.5"
    return "most often " + ", ".join(f"{word} ({count})" for word, count in Counter(words).most_common(3))


def section(path: Path) -> str:
    try:
        headings, *rows = read_table(path)
    except UnicodeDecodeError:
        sys.exit(f"{path} is not UTF-8. Save it as “CSV UTF-8”.")
    except (OSError, ValueError, csv.Error) as fault:
        sys.exit(f"{path} cannot be read: {fault}.")
    columns = (f"- **{heading}**: {describe([row[at] for row in rows])}" for at, heading in enumerate(headings))
    return f"## {path.name}\n\nRows: {len(rows)}\n\n" + "\n".join(columns) + "\n"


def main(source: Path, report: Path) -> None:
    tables = sorted(source.rglob("*.[cC][sS][vV]")) if source.is_dir() else [source]
    if not tables:
        sys.exit("There is no CSV file. Send one with your message.")
    text = "\n".join(["# Report\n", *map(section, tables)])
    report.parent.mkdir(parents=True, exist_ok=True)
    report.write_text(text, encoding="utf-8")
    print(f"Wrote {report}, on {', '.join(table.name for table in tables)}.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
