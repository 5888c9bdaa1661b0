"""Replays a recorded workload, to see what a cluster and its queues would make of it."""
