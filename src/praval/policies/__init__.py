"""Retry, fallback, hedging, limits, budget and tracing. Each wraps an adapter and is an adapter."""
