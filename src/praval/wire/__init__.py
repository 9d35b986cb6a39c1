"""Each protocol's requests, replies and errors. Nothing here does I/O."""
