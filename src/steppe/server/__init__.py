"""The asyncio shell around the leader: commits, blocking reads and node sessions."""
