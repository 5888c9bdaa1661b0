"""A handle on an evaluation."""

from collections.abc import Iterator

from steppe.client.api import Api, Deadline, Json, route
from steppe.client.handle import Handle
from steppe.model.errors import NotFound


class Evaluation(Handle):
    """A request that the scheduler bring one job in line with what it asks for."""

    _kind = "evaluation"

    def wait(self, timeout: float | None = None) -> Json:
        """Wait until the scheduler has dealt with it, and return it, or the later evaluation that covered it.

        That includes finding no room: see `FailedTGAllocs` in the result.
        """
        states = watch_evaluation(self._api, self.id, self.namespace, Deadline(timeout, f'evaluation "{self.id}"'))
        return next(each for each in states if each["Status"] != "pending" and not is_superseded(each))

    def set_priority(self, priority: int) -> None:
        """Move a pending or blocked evaluation up or down the line."""
        self._put("priority", {"Priority": priority})

    def force(self) -> None:
        """Move it to the very front, and waive any delay."""
        self._put("force")

    def delete(self) -> None:
        """Withdraw it. Its job gets nothing more until it is evaluated again."""
        self._api.delete(route("evaluation", self.id), namespace=self.namespace)


def evaluation_in(api: Api, reply: Json | None, namespace: str | None) -> Evaluation | None:
    """The evaluation that a write made, if it made one."""
    return Evaluation(api, reply["EvalID"], namespace) if reply and reply.get("EvalID") else None


def is_superseded(evaluation: Json) -> bool:
    return evaluation["Status"] == "canceled" and bool(evaluation.get("NextEval"))


def watch_evaluation(
    api: Api, evaluation_id: str, namespace: str | None, deadline: Deadline, seconds: float = 10.0
) -> Iterator[Json]:
    """Its states, and then those of any evaluation that takes its place, until one of them ends."""
    try:
        while True:
            for evaluation in api.watch(
                route("evaluation", evaluation_id), {"namespace": namespace}, deadline, seconds
            ):
                yield evaluation
                if is_superseded(evaluation):
                    evaluation_id = evaluation["NextEval"]
                    break
                if evaluation["Status"] not in ("pending", "blocked"):
                    return
    except NotFound:
        raise NotFound(
            f"Evaluation {evaluation_id[:8]} has been deleted. `steppe job eval` evaluates its job again."
        ) from None
