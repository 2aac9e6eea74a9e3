"""Scored traces with chosen scores."""

import math

from tts.scoring.scored import Draw, ScoredTrace, Step


def scored_trace(scores, question="How many?", final=" So 19.", answer="19"):
    """`scores` maps each step's text to its TTS."""
    steps = [
        Step(text, len(text.split()), (Draw("", (math.log(0.01 + tts), math.log(0.01)) * 2),))
        for text, tts in scores.items()
    ]
    return ScoredTrace(question, question, "", tuple(steps), final, "{", answer, "given", -0.1, math.log(0.01))
