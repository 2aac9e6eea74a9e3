"""The paper's studies of scored traces: their statistics, prune-and-re-prompt, and steering."""
