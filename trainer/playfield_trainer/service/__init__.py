"""The trainer as a service: intake, permits and publishing."""
