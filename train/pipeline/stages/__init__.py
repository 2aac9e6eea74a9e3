"""One file for each stage: what its result depends on, its work in a child process, and its summary.

Summaries are stored, so a reused stage tells them too. A stage's `version` goes up when a change to the code changes
its result. Work imports torch inside its function, because the command imports these files as well.
"""
