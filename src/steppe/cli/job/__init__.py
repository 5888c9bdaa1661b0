"""The `steppe job` commands."""
