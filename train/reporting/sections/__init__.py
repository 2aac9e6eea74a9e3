"""Findings as tables and a figure, in the one form that the terminal, the page and W&B all show."""

from collections.abc import Sequence

from train.reporting.findings import Finding
from train.reporting.sections import reprompt, scores, steering
from train.reporting.sections.section import Section


def sections_of(findings: Sequence[Finding]) -> list[Section]:
    """One section for all the scoring runs, and one for each other finding."""
    scored = [finding for finding in findings if finding.kind == "analyze"]
    builders = {"reprompt": reprompt.section, "steer": steering.section}
    others = [builders[finding.kind](finding) for finding in findings if finding.kind in builders]
    return [*others, scores.section(scored)] if scored else others
