"""Shorten what a model is shown of a long history. The history itself stays whole."""
