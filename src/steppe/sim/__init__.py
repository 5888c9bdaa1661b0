"""Simulated nodes that speak the real node protocol."""
