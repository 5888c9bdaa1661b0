"""Files that are fetched for a task before it starts."""
