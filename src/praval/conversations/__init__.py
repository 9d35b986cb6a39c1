"""An agent's history: in memory, in a file, or in the store."""
