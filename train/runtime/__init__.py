"""Cached stages and the processes that work on them. Nothing here knows a stage by name."""
