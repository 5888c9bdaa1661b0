"""How a request finds its handler, and how the handler's result or refusal becomes a response."""
