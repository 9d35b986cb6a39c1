"""Praval against its peers on a loopback server. Run `python -m benchmarks --help` from the repository."""
