"""The run directory and what it holds. Nothing here imports torch."""
