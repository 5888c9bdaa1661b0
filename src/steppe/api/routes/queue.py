"""Queues."""

from steppe.api.http.routing import Routes

routes = Routes()
