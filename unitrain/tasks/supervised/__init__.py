"""Any problem that a loss function and some metrics describe."""
