"""The leader's logic. It does no I/O: time and randomness are arguments."""
