"""One file for each stage: what its result depends on, its work in a child process, and what it tells the user.

A stage's `VERSION` goes up when a change to the code changes its result. Work imports torch inside its function,
because the command imports these files as well.
"""
