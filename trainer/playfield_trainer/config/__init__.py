"""A run's settings and presets. Nothing here imports torch."""
