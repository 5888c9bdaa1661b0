"""From a job file to a job: decoding, defaults, validation and diffs."""
