"""Steppe, a workload orchestrator. Only the names in `__all__` are public."""
