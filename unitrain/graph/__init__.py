"""Running a function of tensors: op by op, or traced into a graph that a backend compiles."""
