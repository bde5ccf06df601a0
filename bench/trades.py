#!/usr/bin/env python3
"""Write a seeded trades CSV to standard output, and what a correct load of it yields to standard error."""

import argparse
import csv
import json
import random
import sys
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from typing import TextIO

SYMBOLS = "AAPL MSFT GOOG AMZN NVDA META TSLA BRK.B JPM V UNH XOM".split()
NOTES = ["", "", "", "", "desk order", "client call", "rebalance, quarterly", 'said "urgent"', "Zürich"]
DAYS = [(date(2026, 1, 1) + timedelta(n)).isoformat() for n in range(365)]


@dataclass(frozen=True)
class Input:
    """How many rows, and the share of each kind of bad one."""

    rows: int
    unparsable: float = 0
    invalid: float = 0
    duplicate: float = 0
    seed: int = 1


@dataclass
class Prediction:
    written: int = 0
    total_value: Decimal = Decimal(0)
    rejects: list[tuple[int, str]] = field(default_factory=list)
    """Each reject's line and phase."""

    def counts(self) -> dict[str, int]:
        skips = {f"{phase}_skips": sum(own == phase for _, own in self.rejects) for phase in ("read", "process", "write")}
        return {"written": self.written, **skips}


def write(wanted: Input, file: TextIO) -> Prediction:
    rng = random.Random(wanted.seed)
    prediction = Prediction()
    total = 0
    good_ids: list[int] = []
    out = csv.writer(file, lineterminator="\n")
    out.writerow("id account symbol quantity price traded_on note".split())
    for number in range(1, wanted.rows + 1):
        trade_id, phase = number, None
        quantity, ticks = rng.randint(1, 5000), rng.randint(10_000, 9_999_999)
        price = f"{ticks // 10_000}.{ticks % 10_000:04}"
        dice = rng.random()
        if dice < wanted.unparsable:
            price, phase = "n/a", "read"
        elif dice < wanted.unparsable + wanted.invalid:
            quantity, phase = -quantity, "process"
        elif dice < wanted.unparsable + wanted.invalid + wanted.duplicate and good_ids:
            trade_id, phase = rng.choice(good_ids), "write"
        else:
            total += quantity * ticks
            good_ids.append(trade_id)
        if phase:
            prediction.rejects.append((number + 1, phase))
        account = f"ACC{rng.randrange(100_000):07}"
        out.writerow([trade_id, account, rng.choice(SYMBOLS), quantity, price, rng.choice(DAYS), rng.choice(NOTES)])
    prediction.written, prediction.total_value = len(good_ids), Decimal(total).scaleb(-4)
    return prediction


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("rows", type=int)
    cli.add_argument("--seed", type=int, default=1)
    cli.add_argument("--unparsable", type=float, default=0, help="share of rows with a price that is no number")
    cli.add_argument("--invalid", type=float, default=0, help="share of rows with a quantity below 1")
    cli.add_argument("--duplicate", type=float, default=0, help="share of rows that repeat an earlier id")
    prediction = write(Input(**vars(cli.parse_args())), sys.stdout)
    print(json.dumps({**prediction.counts(), "total_value": str(prediction.total_value)}), file=sys.stderr)


if __name__ == "__main__":
    main()
