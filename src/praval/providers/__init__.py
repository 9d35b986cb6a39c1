"""Everything that knows a provider: its address, its wire format and its errors."""
