"""The node database: NumPy columns, one row a node, that follow the state and are never rebuilt for a request."""
