"""Seeded runs of the control plane under faults, with its promises checked at every step."""
