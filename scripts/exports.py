#!/usr/bin/env python3
"""Export one table with Python's csv module, pandas or Polars, each with its default settings.

    scripts/exports.py csv|pandas|polars FILE < ROWS.json

The tests read what this writes.
"""

import csv
import importlib
import json
import sys
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

TYPES: dict[str, Callable[[str], object]] = {
    "amount": Decimal,
    "day": date.fromisoformat,
    "clock": time.fromisoformat,
    "local": datetime.fromisoformat,
    "instant": datetime.fromisoformat,
}


def typed(row: dict[str, Any]) -> dict[str, object]:
    return {name: TYPES[name](value) if name in TYPES and value is not None else value for name, value in row.items()}


def main() -> None:
    tool, path = sys.argv[1:]
    rows = [typed(row) for row in json.load(sys.stdin)]
    if tool == "csv":
        with open(path, "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    elif tool == "pandas":
        importlib.import_module("pandas").DataFrame(rows).to_csv(path)
    else:
        importlib.import_module("polars").DataFrame(rows).write_csv(path)


if __name__ == "__main__":
    main()
