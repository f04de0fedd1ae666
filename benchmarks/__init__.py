"""Benchmarks. Run them from the checkout as modules, on a quiet machine."""
