"""The cluster's state as a pure fold of journal entries over a snapshot."""
