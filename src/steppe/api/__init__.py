"""Nomad's HTTP API, and what Steppe adds to it."""
