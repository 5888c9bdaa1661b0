"""The node agent: runs what the servers order, and reports how it went."""
