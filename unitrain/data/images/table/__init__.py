"""`data=table`: images that a table names, with one label or several."""
