"""Requests to model servers. Nothing outside this package knows a wire format."""
