"""What runs and workers are called in Temporal, where many stores and tenants may share a namespace."""

from hashlib import sha256
from urllib.parse import quote

from praval.store.log import RunName
from praval.store.schedule import name_of_worker

# Temporal admits 1,000 bytes, but its tables in PostgreSQL and MySQL hold 255, and it adds to a queue's name.
_LONGEST_WORKFLOW_ID = 255
_LONGEST_TASK_QUEUE = 200
_DIGEST_LENGTH = 32


def workflow_id(store_id: str, run: RunName) -> str:
    """`praval/<store>/<tenant>/<run>`. No tenant has the empty name, so that stands for none."""
    return _joined([store_id, run.tenant or "", run.id], _LONGEST_WORKFLOW_ID)


def task_queue(store_id: str, queue: str) -> str:
    """`praval/<store>/<worker's name>/<hash>`. The hash keeps two tenants' workers of one name apart."""
    return _joined([store_id, name_of_worker(queue), _digest(queue)], _LONGEST_TASK_QUEUE)


def _joined(parts: list[str], longest: int) -> str:
    # Quoting leaves no "/" or "#" in a part, so no two lists of parts give the same name.
    name = "/".join(["praval", *(quote(part, safe=":@") for part in parts)])
    if len(name) <= longest:
        return name
    ending = f"#{_digest(name)}"
    return name[: longest - len(ending)] + ending


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]
