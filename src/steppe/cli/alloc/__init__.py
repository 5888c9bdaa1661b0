"""The `steppe alloc` commands."""
