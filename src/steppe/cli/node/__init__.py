"""The `steppe node` commands."""
