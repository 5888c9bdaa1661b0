"""The pages, each a route with a declared permission like those of the API."""
