"""The policy server: answers batched action requests with onnxruntime."""

import os

# onnxruntime reads this when it is imported, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
