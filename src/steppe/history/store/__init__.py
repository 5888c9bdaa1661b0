"""The history store: its tables, in SQLite or PostgreSQL, and all that writes to them."""
