"""The web UI: pages drawn on the server, which act through the API."""
