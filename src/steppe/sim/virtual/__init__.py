"""The real control plane and model nodes, in virtual time."""
