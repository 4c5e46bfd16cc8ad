"""Rows out of users' files: layouts, labels, statistics and read-ahead."""
