"""The layer above the services: launching, evaluating, studies and reports. It is the Python API."""
