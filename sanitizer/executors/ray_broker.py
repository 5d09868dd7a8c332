"""The actor through which workers reach the driver, which Ray cannot call and which may be outside the cluster.

A message is a list of one Ray reference, so its bytes move through the object store and not through the actor.
The response to a failed request has the error instead.
"""

import asyncio
import itertools
from functools import cache
from typing import Any

import ray

HEAD_RESOURCE = "node:__internal_head__"  # the one node that a cluster cannot lose
MAX_CONCURRENT_CALLS = 1_000_000  # the driver's calls must never queue behind the requests that wait for them

Message = list[Any]


class Broker:
    """Queues the workers' requests until the driver takes them, and counts the heartbeats of long tasks."""

    def __init__(self) -> None:
        self._requests: asyncio.Queue[tuple[int, Message]] = asyncio.Queue()
        self._responses: dict[int, asyncio.Future[Message]] = {}
        self._request_ids = itertools.count()
        self._heartbeat_count = 0

    async def send_request(self, request: Message) -> Message:
        """Return the driver's response to `request`."""
        request_id = next(self._request_ids)
        self._responses[request_id] = asyncio.Future()
        self._requests.put_nowait((request_id, request))
        return await self._responses[request_id]

    async def take_request(self) -> tuple[int, Message]:
        return await self._requests.get()

    async def put_response(self, request_id: int, response: Message) -> None:
        self._responses.pop(request_id).set_result(response)

    async def record_heartbeat(self) -> None:
        self._heartbeat_count += 1

    async def take_heartbeat_count(self) -> int:
        """Return the number of heartbeats since the last call."""
        heartbeat_count = self._heartbeat_count
        self._heartbeat_count = 0
        return heartbeat_count


def start_broker(run_token: str) -> Any:
    """Return the handle of a new `Broker` on the head node. It reserves no CPU."""
    options = {"num_cpus": 0, "resources": {HEAD_RESOURCE: 0.001}, "max_concurrency": MAX_CONCURRENT_CALLS}
    actor_class: Any = ray.remote(Broker)
    return actor_class.options(name=_get_actor_name(run_token), **options).remote()


@cache
def get_broker(run_token: str) -> Any:
    """Return the handle of the run's `Broker`, in a worker."""
    return ray.get_actor(_get_actor_name(run_token))


def _get_actor_name(run_token: str) -> str:
    return f"sanitizer-{run_token}"
