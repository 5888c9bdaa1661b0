"""Changes to namespaces, node pools and settings, and garbage collection."""

from msgspec.structs import replace

from steppe.model.ids import unpack_ids
from steppe.state import changes
from steppe.state.state import State


def put_namespace(state: State, change: changes.PutNamespace) -> None:
    name = change.namespace.name
    created = state.namespaces[name].create_index if name in state.namespaces else state.index
    state.put_namespace(name, replace(change.namespace, create_index=created, modify_index=state.index))


def delete_namespace(state: State, change: changes.DeleteNamespace) -> None:
    state.put_namespace(change.name, None)


def put_pool(state: State, change: changes.PutNodePool) -> None:
    name = change.pool.name
    created = state.pools[name].create_index if name in state.pools else state.index
    state.put_pool(name, replace(change.pool, create_index=created, modify_index=state.index))


def delete_pool(state: State, change: changes.DeleteNodePool) -> None:
    state.put_pool(change.name, None)


def put_settings(state: State, change: changes.PutSettings) -> None:
    state.put_settings(replace(change.settings, create_index=state.settings.create_index, modify_index=state.index))


def collect(state: State, change: changes.Collect) -> None:
    for allocation_id in unpack_ids(change.allocations):
        state.remove_allocation(allocation_id)
    for eval_id in unpack_ids(change.evaluations):
        state.remove_evaluation(eval_id)
    for deployment_id in unpack_ids(change.deployments):
        state.remove_deployment(deployment_id)
    for key in change.jobs:
        state.remove_job(key)
