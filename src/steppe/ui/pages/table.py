"""Every page."""

from steppe.api.http.routing import Routes
from steppe.ui.pages import (
    allocation,
    broker,
    entrance,
    history,
    job,
    job_list,
    job_submission,
    node,
    overview,
    queue,
    sign_in,
)

_MODULES = (overview, job_list, job, job_submission, allocation, node, queue, broker, history, sign_in, entrance)
PAGES = Routes(route for module in _MODULES for route in module.routes)
