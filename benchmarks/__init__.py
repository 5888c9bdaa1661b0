"""Steppe measured beside Nomad. See README.md."""
