"""What a new version of a job means for the allocations that already run."""

from msgspec.structs import replace

from steppe.model.group import Group, Network
from steppe.model.job import Job
from steppe.model.task import Task


def same_spec(old: Job, new: Job) -> bool:
    """Whether the two are equal but for what registration sets."""
    return old == replace(
        new,
        version=old.version,
        create_index=old.create_index,
        modify_index=old.modify_index,
        submit_time_ns=old.submit_time_ns,
    )


def needs_new_processes(old_job: Job, old: Group, new_job: Job, new: Group) -> bool:
    """Whether the group's allocations must be replaced, rather than updated in place."""
    if old is new and old_job.meta == new_job.meta:
        return False
    return (
        old.disk_mb != new.disk_mb
        or old.volumes != new.volumes
        or old.sticky != new.sticky
        or _network(old) != _network(new)
        or {task.name: launch_settings(old_job, old, task) for task in old.tasks}
        != {task.name: launch_settings(new_job, new, task) for task in new.tasks}
    )


def launch_settings(job: Job, group: Group, task: Task) -> tuple[object, ...]:
    """All of a task that is fixed once its process has started."""
    return (
        task.driver,
        task.config,
        task.user,
        task.env,
        job.meta | group.meta | task.meta,
        task.resources,
        task.templates,
        task.artifacts,
        task.mounts,
        task.lifecycle,  # it decides which tasks overlap, and so the room that the allocation takes
        task.logs.disabled,
        task.restart.render_templates,
    )


def _network(group: Group) -> tuple[object, ...]:
    network = group.network or Network()
    return (network.mode, network.hostname, network.dns, set(network.ports))
