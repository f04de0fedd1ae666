"""The `playfield` command."""

import time

STARTED = time.time()
"""Runs count their wall time from here, before any slow import."""
