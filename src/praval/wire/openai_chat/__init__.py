"""Chat Completions, as OpenAI and many other hosts speak it."""
