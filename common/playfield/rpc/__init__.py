"""gRPC as every service uses it: calling, listening, security and probes."""
