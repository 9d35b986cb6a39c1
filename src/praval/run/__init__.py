"""One request with all its rounds: its records, its state, and the driver that does its I/O."""
