"""JSON Schemas, on their way to a provider and as the judge of what a model writes.

To a provider:   finite.py -> portable.py -> dialects.py, and strict.py where decoding is constrained
From a model:    reading.py -> validators.py, which loads checker.py with patterns.py and references.py
"""
