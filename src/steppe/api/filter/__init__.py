"""Nomad's `filter` expressions. `predicate.compile_filter` takes the text and one of `kinds`."""
