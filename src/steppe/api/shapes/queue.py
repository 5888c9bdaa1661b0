"""A queue as it is configured."""

from steppe.api.shapes.base import Json
from steppe.model.queue import Amounts, Queue


def amounts_shape(amounts: Amounts) -> Json:
    return {"CPU": amounts.cpu, "MemoryMB": amounts.memory_mb, "GPU": amounts.gpu}


def queue_shape(queue: Queue) -> Json:
    return {
        "Name": queue.name,
        "Description": queue.description,
        "Weight": int(queue.weight) if queue.weight == int(queue.weight) else queue.weight,
        "Guaranteed": amounts_shape(queue.guaranteed),
        "Max": amounts_shape(queue.maximum),
        "Namespaces": queue.namespaces or None,
        "Paused": queue.paused,
        "CreateIndex": queue.create_index,
        "ModifyIndex": queue.modify_index,
    }
