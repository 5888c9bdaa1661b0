"""Finding nodes for what is wanted, and the order in which waiting work is served."""
