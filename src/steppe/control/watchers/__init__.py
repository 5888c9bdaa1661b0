"""What the leader does unasked, as the state changes and as time passes."""
