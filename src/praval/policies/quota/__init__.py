"""When a request may be sent: the limits that the user set, and the pace that the provider teaches."""
