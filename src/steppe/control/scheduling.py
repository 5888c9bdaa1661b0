"""Rounds of scheduling. Evaluations record demand, and one placer serves it.

Were each evaluation to place its own work, a newcomer could take room from under a job that has waited for hours, and
freed room would start a race. So an evaluation only reconciles its job. What the job requests is then attempted in
order among all requests, new or blocked, and the evaluation completes in the same entry as that attempt's plan.
"""

import logging
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from steppe.control import eval_status
from steppe.control.applier import PlanRefused, check_plan
from steppe.control.broker import DELIVERY_LIMIT, JOB_TYPES, Broker, BrokerStatus
from steppe.control.deadlines import DeadlineQueue
from steppe.control.draft import Draft
from steppe.model.base import NEVER
from steppe.model.evaluation import Evaluation
from steppe.model.ids import pack_ids
from steppe.model.job import Job, JobKey, JobType
from steppe.scheduler.order.line import Line
from steppe.scheduler.order.owners import Owners
from steppe.scheduler.order.placer import Attempt, Placer
from steppe.scheduler.order.sort_key import sort_key_of
from steppe.scheduler.order.turns import Turns
from steppe.scheduler.place.result import AttemptResult
from steppe.scheduler.plan import build_plan
from steppe.scheduler.queues.usage import QueueUsage, UnevaluatedJobs
from steppe.scheduler.reconcile.job import reconcile
from steppe.scheduler.reconcile.result import ReconcileResult
from steppe.scheduler.request import PlacementRequest
from steppe.scheduler.rows import as_head, with_rows
from steppe.state.changes import CancelEvaluations, CreateEvaluation, SettleEvaluation
from steppe.state.effects import Effects
from steppe.state.state import State

log = logging.getLogger(__name__)

# What each scheduler may do in one round, before the server turns to requests and heartbeats again.
EVALUATIONS_PER_ROUND = 500
ALLOCATIONS_PER_ROUND = 1000
COST_OF_A_RUN = 10  # in allocations, since each also becomes a job
CHANGES_PER_ENTRY = 10_000  # stops and updates in place
COST_OF_AN_ATTEMPT = 20  # in allocations

T = TypeVar("T")
Guard = Callable[[], AbstractContextManager[object]]


class TooCostly(Exception):
    """Raised into the scheduler by a guard, when one job has had more than its share of time."""


class Committer(Protocol):
    def draft(self, now_ns: int) -> Draft: ...

    def commit(self, draft: Draft, actor: str) -> None: ...


class _Demand(msgspec.Struct, gc=False):
    eval_id: str  # in flight, or blocked
    resubmitted: bool = False
    reconciled: ReconcileResult | None = None  # what is left to do; None until the job has been reconciled
    job: Job | None = None
    as_of: int = 0  # the job's scope, when `reconciled` was last known to be right


class Scheduling:
    def __init__(self, state: State, writer: Committer, now_ns: int, guard: Guard = nullcontext) -> None:
        self.broker = Broker()
        self.counters: Counter[str] = Counter()
        self.schedulers = 1
        self.suspensions = 0  # changes of several entries that are under way, between which nothing may be placed
        self.job_types: Collection[JobType] = JOB_TYPES
        self._state, self._writer, self._guard = state, writer, guard
        self._demands: dict[JobKey, _Demand] = {}
        self._unevaluated: UnevaluatedJobs | None = None  # kept only during a pause, when they may grow very many
        for evaluation in state.evaluations.values():
            if evaluation.open:
                self.broker.put(evaluation, now_ns)
        self.rebuild()

    def configure(self, schedulers: int, job_types: Collection[JobType]) -> None:
        self.schedulers = schedulers
        if set(job_types) != set(self.job_types):
            self.job_types = job_types
            self.rebuild()

    def rebuild(self) -> None:
        """Trust nothing that was derived from the state. Every waiting job is reconciled again at its next attempt."""
        self.placer = Placer(self._state)
        self._rechecks: DeadlineQueue[JobKey] = DeadlineQueue()  # of blocked jobs whose follow-ups were deleted
        for evaluation in self.broker.open.values():
            if evaluation.status == "blocked" and evaluation.job_key not in self._demands:
                self._demands[self._state.job_scope(evaluation.job_key).key] = _Demand(evaluation.id)
        for key in self._demands:
            self._reconcile_again(key)

    def follow(self, effects: Effects) -> None:
        if self._unevaluated and self._state.settings.broker_paused:
            self._unevaluated.follow(effects)
        else:
            self._unevaluated = None
        if len(effects.evaluations) > max(EVALUATIONS_PER_ROUND, len(self.broker.open) // 2) and not any(
            after for _, after in effects.evaluations
        ):
            self._follow_purge(effects)
            self._follow_stored_runs(effects)
            return
        self.placer.follow(effects)
        for before, after in effects.evaluations:
            if after:
                self.broker.put(after, effects.time_ns)
                reordered = before and (before.priority, before.forced) != (after.priority, after.forced)
                if reordered and (demand := self._demands.get(after.job_key)):
                    self._enqueue(after.job_key, demand)
            elif before and before.open:
                self.broker.remove(before)
                self._withdraw(before)
        if effects.stored_runs:
            self._follow_stored_runs(effects)
        for old, new in effects.settings:
            if old and new and old.preempting != new.preempting:
                self.rebuild()

    @property
    def next_step_ns(self) -> int:
        """When there will be work for `step`: 0 if there is now."""
        if self._state.settings.broker_paused or not self.schedulers or self.suspensions:
            return NEVER
        if self.broker.peek(self.job_types):
            return 0
        return min(self.placer.next_ns, self.broker.next_due_ns, self._rechecks.next_ns)

    def step(self, now_ns: int) -> None:
        self.broker.advance(now_ns)
        while due := self._rechecks.take_due(now_ns):
            self._reconcile_again(due[0])
        budget = self.schedulers * ALLOCATIONS_PER_ROUND
        for _ in range(self.schedulers * EVALUATIONS_PER_ROUND):
            key = self.broker.peek(self.job_types)
            if key is None or budget <= 0:
                break
            budget -= self._start(key, now_ns)
        if self.broker.peek(self.job_types):
            return  # the order is fair only once all that is wanted is known
        while budget > 0 and (attempt := self.placer.next_attempt(now_ns)):
            budget -= COST_OF_AN_ATTEMPT + self._serve(attempt, now_ns)

    def rehearse(self, work: Callable[[Placer], T]) -> T:
        """Try something out on the placer, under the same limit on its cost as an attempt."""
        try:
            with self._guard():
                return work(self.placer)
        except TooCostly:
            self.placer.nodes.table.distrust()  # it was cut off at an arbitrary point
            raise

    def status(self, now_ns: int, top: int = 0) -> BrokerStatus:
        status = self.broker.status(now_ns, top)
        return replace(status, blocked=status.blocked + self._state.runs.rows)

    def queue_usage(self, now_ns: int) -> list[QueueUsage]:
        unevaluated = self._unevaluated or UnevaluatedJobs(self._state, self.broker.pending_jobs())
        self._unevaluated = unevaluated if self._state.settings.broker_paused else None
        return self.placer.queue_usage(now_ns, unevaluated)

    def turns(self, now_ns: int, *, queue: str = "", most: int = NEVER) -> Turns:
        return Turns(self._state, self.placer.tree, self.broker.open.values(), now_ns, queue=queue, most=most)

    def line(self, queue: str, now_ns: int) -> Line:
        """The queue's jobs that want room, and those that have yet to be evaluated."""
        sort_keys = self.placer.waiting.sort_keys(queue)
        for evaluation in self.broker.first_ready():
            job = self._state.job(evaluation.job_key)
            if job and job.queue_name == queue and not job.stop:
                sort_keys.setdefault(job.key, sort_key_of(evaluation))
        owners = Owners(self._state, self.placer.tree, queue)
        owners.weigh_past(now_ns)
        return Line(self._state, self.placer.tree, owners, sort_keys)

    def _start(self, key: JobKey, now_ns: int) -> int:
        """Take the job's evaluation from the broker, and return what that cost beyond the usual."""
        key = self._state.job_scope(key).key
        delivery = self.broker.take(key)
        evaluation = delivery.evaluation
        resubmitted = any(each.trigger == "job-register" for each in (evaluation, *delivery.surplus))
        if delivery.surplus:
            draft = self._writer.draft(now_ns)
            ids = pack_ids([each.id for each in delivery.surplus])
            draft.add(CancelEvaluations(ids, "another evaluation of the same job does its work", evaluation.id))
            self._writer.commit(draft, "scheduler")
            self.counters["evaluations_cancelled"] += len(delivery.surplus)
        demand = self._demands[key] = _Demand(evaluation.id, resubmitted)
        job = self._state.job(key)
        if job is None or job.stop:
            self._serve(Attempt(key), now_ns)  # it wants no room, so it need not wait behind other jobs
            return COST_OF_AN_ATTEMPT
        self._enqueue(key, demand)
        return 0

    def _enqueue(self, key: JobKey, demand: _Demand) -> None:
        evaluation = self._state.evaluations.get(demand.eval_id)
        if evaluation and evaluation.job_type in self.job_types:
            self.placer.add(
                key, sort_key_of(eval_status.with_queue_position(self._state, evaluation, demand.resubmitted))
            )
        else:
            self.placer.withdraw(key)

    def _reconcile_again(self, key: JobKey) -> None:
        if demand := self._demands.get(key):
            demand.reconciled = None
            self._enqueue(key, demand)

    def _serve(self, attempt: Attempt, now_ns: int) -> int:
        """Make the attempt, commit its plan, and return what that cost, in allocations."""
        state, key, demand = self._state, attempt.job, self._demands[attempt.job]
        evaluation = eval_status.with_queue_position(state, state.evaluations[demand.eval_id], demand.resubmitted)
        if evaluation.status == "blocked" and self.broker.has_ready(key):
            self._start(key, now_ns)
            return 0
        draft = self._writer.draft(now_ns)
        record = state.jobs.get(key)
        unmet = record.unmet if record else None
        try:
            with self._guard():
                reconciled, tried = self._work_out(draft, demand, evaluation, attempt, may_run=unmet is None)
        except Exception as error:
            self._recover(key, evaluation, error, now_ns)
            return 0
        if tried is None:
            self._writer.commit(draft, "scheduler")
            demand.reconciled, demand.job, demand.as_of = reconciled, state.job(key), state.job_scope(key).modify_index
            self._enqueue(key, demand)
            return CHANGES_PER_ENTRY

        blocked_id = ""
        if unmet:
            eval_status.abandon(draft, evaluation, unmet)
        elif not tried.cut_short:
            blocked_id = eval_status.complete(draft, evaluation, tried, reconciled.deployment_id)
        for victim in tried.evicted:
            draft.ensure_evaluation(victim.job, "preemption")
        del self._demands[key]
        self._writer.commit(draft, "scheduler")
        self.counters["allocations_placed"] += tried.placed
        if tried.left:
            rest = self._demands[key] = _Demand(blocked_id or evaluation.id, demand.resubmitted)
            scope = state.job_scope(key)
            if scope.allocations or evaluation.job_type != "batch":  # or else it is cheaper to redo than to keep
                rest.reconciled = ReconcileResult(
                    requests=tried.left, replaces=reconciled.replaces, deployment_id=reconciled.deployment_id
                )
                rest.job, rest.as_of = state.job(key), scope.modify_index
        self.placer.record_result(
            attempt, sort_key_of(state.evaluations[blocked_id] if blocked_id else evaluation), tried
        )
        has_joined = tried.placed or reconciled.upgrades
        if has_joined and not tried.cut_short and any(map(_depends_on_others, tried.left)):
            self._reconcile_again(key)
        return tried.placed * (COST_OF_A_RUN if any(each.rows for each in tried.placements) else 1)

    def _work_out(
        self, draft: Draft, demand: _Demand, evaluation: Evaluation, attempt: Attempt, *, may_run: bool
    ) -> tuple[ReconcileResult, AttemptResult | None]:
        """Add the job's plan to the draft. This changes no state, so a failure here harms nothing else.

        If there is too much to stop or update, it adds only some of that, and returns the rest and no attempt.
        """
        state, key = self._state, evaluation.job_key
        job, reconciled = state.job(key) if may_run else None, demand.reconciled
        if (
            reconciled is None
            or (job is None and reconciled.requests)
            or not self._still_holds(key, demand, reconciled)
        ):
            reconciled = reconcile(
                state, key, job, self.placer.nodes, priority=evaluation.priority, now_ns=draft.now_ns, rng=draft.rng
            )
            if reconciled.revisits and evaluation.status == "blocked" and not reconciled.unknown:
                self._rechecks.set(key, min(each.time_ns for each in reconciled.revisits))
                # An allocation that names no follow-up has had it deleted, and that must stay so.
                reconciled.revisits = [each for each in reconciled.revisits if each.allocation.followup_eval_id]
        if part := reconciled.split_off(state.allocations, CHANGES_PER_ENTRY):
            plan, _ = build_plan(evaluation, part, AttemptResult(), draft.rng)
            draft.changes += (*part.deployment_changes, *([plan] if plan else ()))
            return reconciled, None
        tried = AttemptResult()
        if job and reconciled.requests:
            if attempt.allocations > ALLOCATIONS_PER_ROUND:
                attempt = Attempt(key, ALLOCATIONS_PER_ROUND, attempt.claim)
            place = partial(self.placer.place, job, now_ns=draft.now_ns, rng=draft.rng)
            if rows := state.runs.behind(key):
                attempt = replace(attempt, allocations=min(attempt.allocations, ALLOCATIONS_PER_ROUND // COST_OF_A_RUN))
                tried = as_head(place(with_rows(reconciled, rows), attempt))
            else:
                tried = place(reconciled, attempt)
        plan, delayed = build_plan(evaluation, reconciled, tried, draft.rng)
        draft.changes += reconciled.deployment_changes
        if plan:
            check_plan(state, plan)
            draft.changes += (plan, *map(CreateEvaluation, delayed))
        return reconciled, tried

    def _still_holds(self, key: JobKey, demand: _Demand, reconciled: ReconcileResult) -> bool:
        """Slots that were never filled stay wanted whatever the job's other allocations do; anything else may not."""
        if demand.job and demand.job.runs_on_every_node and any(each.canary for each in reconciled.requests):
            return False  # a canary whose node has stopped taking work goes to another
        if self._state.job_scope(key).modify_index == demand.as_of:
            return True
        unchanged = self._state.job(key) is demand.job and not self.broker.has_ready(key)
        return unchanged and not any(request.replacements for request in reconciled.requests)

    def _recover(self, key: JobKey, evaluation: Evaluation, error: Exception, now_ns: int) -> None:
        if isinstance(error, PlanRefused):
            self.counters["plans_refused"] += 1
            cause = f"the plan was refused: {error}"
        elif isinstance(error, TooCostly):
            cause = str(error)
        else:
            cause = f"the scheduler failed with {type(error).__name__}: {error}"
        unforeseen = None if isinstance(error, PlanRefused | TooCostly) else error
        log.error("Evaluation %s of job %r: %s", evaluation.id, evaluation.job_id, cause, exc_info=unforeseen)

        draft = self._writer.draft(now_ns)
        del self._demands[key]
        job = self._state.job(key)
        if isinstance(error, TooCostly):
            eval_status.give_up(draft, evaluation, cause)
        elif evaluation.status == "blocked" and job:
            draft.add(SettleEvaluation(evaluation.id, "failed", cause, next_id=draft.evaluate(job, "failed-follow-up")))
        elif self.broker.nack(evaluation, now_ns):
            draft.add(SettleEvaluation(evaluation.id, "pending", f"{cause}; it will be tried again"))
        else:
            eval_status.give_up(draft, evaluation, f"{cause}; given up after {DELIVERY_LIMIT} tries")
        self.counters["evaluation_errors"] += 1
        self.placer.withdraw(key)
        self.placer.nodes.table.distrust()  # an attempt writes to nothing else
        self._writer.commit(draft, "scheduler")
        self._resume_blocked(key)

    def _follow_stored_runs(self, effects: Effects) -> None:
        """A row that has become a job waits by itself from now on, and its head stands for one run fewer."""
        stored = effects.stored_runs or {}
        for key in stored:
            if blocked := self._state.blocked_evaluation(key):
                self.broker.put(blocked, effects.time_ns)
                self._enqueue(key, self._demands.setdefault(key, _Demand(blocked.id)))
        for head in dict.fromkeys(stored.values()):
            if head not in stored:
                self._reconcile_again(head)

    def _follow_purge(self, effects: Effects) -> None:
        """Enqueuing the few evaluations that are left is quicker than withdrawing each of the others."""
        for deleted, _ in effects.evaluations:
            assert deleted is not None
            self.broker.remove(deleted)
        left = ((each.job_key, self._demands.get(each.job_key)) for each in self.broker.open.values())
        self._demands = {key: demand for key, demand in left if demand and demand.eval_id in self.broker.open}
        self.rebuild()

    def _withdraw(self, deleted: Evaluation) -> None:
        """An evaluation in flight takes the rest of its plan with it. A blocked evaluation that remains carries on."""
        key = deleted.job_key
        demand = self._demands.get(key)
        if demand and demand.eval_id in self._state.evaluations:
            self._reconcile_again(key)
        elif demand:
            del self._demands[key]
            self.placer.withdraw(key)
        self._resume_blocked(key)

    def _resume_blocked(self, key: JobKey) -> None:
        if key not in self._demands and (blocked := self._state.blocked_evaluation(key)):
            self._demands[key] = _Demand(blocked.id)
            self._enqueue(key, self._demands[key])


def _depends_on_others(request: PlacementRequest) -> bool:
    """Whether the job's new allocations change this request.

    They count against a rollout's `max_parallel`, and a system job's canary can take the place of any of them.
    """
    return request.supersedes or (request.canary and request.job.runs_on_every_node)
