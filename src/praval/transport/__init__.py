"""HTTP for each event loop, and the framing of streamed replies. Nothing here knows about models."""
