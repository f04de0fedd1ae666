"""The trainer: learns from rollouts and publishes ONNX policies."""
