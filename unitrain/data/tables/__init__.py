"""Tables of records, for texts and images alike: CSV, TSV, JSON and JSON Lines."""
