"""Stubs generated from protos/playfield/v1 by `make protos`, and copies of those files."""
