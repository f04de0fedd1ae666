"""Sessions of raw screens, and their recording for a trainer."""
