"""Reading the history store. Nothing here knows who asks, so callers pass in what may be seen."""
