"""AWS, Google Cloud and Entra: where their models are, and how their SDKs' credentials reach a request."""
