"""State in, plan out: what each job wants, and where it goes."""
