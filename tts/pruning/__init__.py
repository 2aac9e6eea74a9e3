"""Choosing which steps to remove, from measurements that are already made."""
