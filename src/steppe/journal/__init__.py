"""Durable storage for entries and snapshots."""
