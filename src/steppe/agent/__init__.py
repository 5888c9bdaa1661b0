"""Puts a server, a node or both into one process."""
