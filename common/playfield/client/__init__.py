"""The Python client of the policy server."""
