"""Draw the plot of docs/results.md's held-out problems from the published records."""

from dataclasses import replace
from pathlib import Path

from train.reporting.comparison import compare
from train.reporting.plot import figure_of
from train.reporting.records import load_records

DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    """Write docs/held-out.png."""
    # These failed arms would squeeze the others into a corner.
    records = [record for record in load_records(DOCS / "thinking") if record.method != "settle"]
    [panel] = [panel for panel in compare(records) if panel.benchmark == "gsm8k_test-validation"]
    figure = figure_of("frontier", replace(panel, benchmark="Held-out GSM8K problems"), panel.arms, tolerance=0.02)
    figure.savefig(DOCS / "held-out.png", dpi=130)


if __name__ == "__main__":
    main()
