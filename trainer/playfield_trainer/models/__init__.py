"""Networks, their inputs, and their export."""
