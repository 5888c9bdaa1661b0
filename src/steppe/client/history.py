"""Questions about the past."""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta

from steppe.client.api import Api, Json, Params
from steppe.model.errors import Invalid
from steppe.moment import read_moment

When = int | str | datetime | timedelta  # an index or nanoseconds since 1970, words such as "2h", a time, or an age


def when_number(when: When | None) -> int | None:
    """As the API takes it. It is worked out here, so that a time without a zone is in the caller's."""
    if when is None:
        return None
    if isinstance(when, timedelta):
        when = datetime.now().astimezone() - abs(when)
    text = when.isoformat() if isinstance(when, datetime) else str(when)
    if not (number := read_moment(text, time.time_ns(), zone=None).number):
        raise Invalid("Indexes begin at 1, so there is no index 0.")
    return number


def every_page(api: Api, path: str, params: Params) -> Iterator[Json]:
    token = None
    while True:
        reply = api.send("GET", path, {**params, "next_token": token})
        yield from reply.value or []
        if not (token := reply.next_token):
            return
