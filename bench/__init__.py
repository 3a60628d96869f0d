"""Benchmarks that drive a webhook gateway through its HTTP API. README.md has the method."""
