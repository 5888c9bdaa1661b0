"""Child processes that replay the journal into the history store and the sinks, so that the server need not."""
