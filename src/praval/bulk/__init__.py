"""Map jobs: a `map` whose results are in the store, sent row by row or through a provider's batch API."""
