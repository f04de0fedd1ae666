"""Networks, their inputs, and their export."""

import os

# onnxruntime reads this when it is imported, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
