"""One stream of events, and the sinks that write it in each viewer's format."""
