"""The `steppe operator` commands."""
