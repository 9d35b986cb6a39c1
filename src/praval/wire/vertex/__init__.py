"""What Vertex does differently from Gemini's and Anthropic's own APIs."""
