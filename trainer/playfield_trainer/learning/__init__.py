"""The learning loop, on one process or several."""
