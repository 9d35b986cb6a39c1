"""The run loop, and the async and sync ways into it."""
