"""The `steppe` command."""
