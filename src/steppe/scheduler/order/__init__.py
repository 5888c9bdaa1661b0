"""Who is next: all the work that waits, the room that is held for the first, and the claims of queues."""
