"""Draw the frontier of docs/results.md's held-out problems from the published records."""

from dataclasses import replace
from pathlib import Path

from train.reporting.comparison import compare
from train.reporting.plot import frontier_figure
from train.reporting.records import load_records

DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    records = [record for record in load_records(DOCS / "thinking") if record.benchmark == "gsm8k_test-validation"]
    [table] = compare([replace(record, benchmark="Held-out GSM8K problems") for record in records])
    # Each method has one arm here, so its rate and the digest of its training data would only crowd the plot.
    figure = frontier_figure(replace(table, arms=[replace(arm, rate=0, variant="") for arm in table.arms]))
    figure.savefig(DOCS / "held-out.png", dpi=130)


if __name__ == "__main__":
    main()
