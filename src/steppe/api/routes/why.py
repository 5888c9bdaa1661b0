"""Why a job waits."""

from steppe.api.http.routing import Routes

routes = Routes()
