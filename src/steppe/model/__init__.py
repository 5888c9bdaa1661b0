"""Frozen structs: what a cluster is made of. Their field names and defaults are the stored format."""
