"""The handlers, by concept. The first line of each one's docstring is its summary in the OpenAPI document."""
