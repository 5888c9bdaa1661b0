"""Every change as an event, the store that keeps them, and questions about the past."""
