"""JSON Schemas: making them, checking values against them, and fitting them to each provider's dialect."""
