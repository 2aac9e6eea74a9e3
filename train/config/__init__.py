"""The command line and its validated settings."""
