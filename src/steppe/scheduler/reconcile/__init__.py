"""What a job must stop and what it wants, given its allocations. Nothing here chooses a node."""
