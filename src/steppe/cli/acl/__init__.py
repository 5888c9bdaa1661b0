"""The `steppe acl` commands."""
