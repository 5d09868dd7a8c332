"""Sending each batch of a worker to a GPU service of its node or to its own CPU decoder."""

import itertools
import select
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from sanitizer.decode.gpu.client import ServiceClient, connect_to_service
from sanitizer.decode.gpu.protocol import DecodeReply, GpuId, Mismatch, Request, ServiceConfig, ValidationReply
from sanitizer.decode.gpu.time_budget import TimeBudget
from sanitizer.decode.jpeg import descriptors as column
from sanitizer.decode.sandbox import Sandbox
from sanitizer.decode.slots import Span
from sanitizer.decode.staging import StagedBatch
from sanitizer.model import ImageFacts

MAX_IN_FLIGHT = 3  # the other slots are for reading ahead
CONNECT_INTERVAL_SECONDS = 0.1


@dataclass
class _InFlightBatch:
    """A batch for which a GPU service has not sent its last reply."""

    client: ServiceClient
    slot: int
    spans: Sequence[Span]
    staged: StagedBatch
    is_slot_retained: bool = False
    is_validated: bool = False
    accepted_facts: list[ImageFacts] = field(default_factory=list)
    """A `DecodeReply` updates these. Under `auto` the caller may have used them by then."""


class BatchRouter:
    """Selects the device for each batch, and collects the replies of the GPU services.

    Without a `config`, or while no service is listening, every batch goes to the CPU. So does a batch that a service
    fails to validate for any reason, so that a GPU failure never changes a sample's status.
    """

    def __init__(self, sandbox: Sandbox, config: ServiceConfig | None = None) -> None:
        self.sandbox = sandbox
        self._config = config
        self._is_required = bool(config and config.is_required)
        self._clients: list[ServiceClient] = []
        self._next_connect_time = 0.0
        self._in_flight: dict[int, _InFlightBatch] = {}
        self._request_ids = itertools.count()
        self._budget = TimeBudget()
        self._counts: defaultdict[GpuId, Counter[str]] = defaultdict(Counter)

    def submit_batch(self, slot: int, spans: Sequence[Span]) -> list[ImageFacts]:
        """Return a list that holds the facts of `spans` once `finish_batches` has returned."""
        client = self._select_client()
        if client is None:
            start_time = time.monotonic()
            facts = self.sandbox.inspect_images(spans)
            self._budget.record_cpu_batch(time.monotonic() - start_time)
            return facts
        staged = self.sandbox.stage_images(spans)
        if staged.indices:
            batch = _InFlightBatch(client, slot, spans, staged)
            self._send_batch(batch)
            self._reserve_slot(batch)
        return staged.facts

    def finish_batches(self) -> None:
        """Complete the facts of all submitted batches.

        Under `auto`, the CPU validates those that no service has answered when the time budget runs out.
        """
        while self._is_required and self._in_flight:
            self._wait_for_message()
        while unvalidated := [batch for batch in self._in_flight.values() if not batch.is_validated]:
            if not self._receive_messages(max(self._budget.seconds, 0)):
                self._validate_on_cpu(unvalidated[-1], unvalidated[-1].staged.indices)

    def take_counts(self) -> dict[GpuId, Counter[str]]:
        """Return the images that each GPU validated, and that each nvJPEG backend decoded, since the last call."""
        counts = dict(self._counts)
        self._counts.clear()
        return counts

    def _select_client(self) -> ServiceClient | None:
        """Return the service for the next batch, or None for the CPU. `--device gpu` waits for a busy service."""
        if self._config and time.monotonic() >= self._next_connect_time:
            self._connect_services(self._config)
        if not self._clients:
            return None
        self._receive_messages(0)
        while self._is_required and self._clients and not self._list_available_clients():
            self._wait_for_message()
        available = self._list_available_clients()
        if not available or (self._budget.seconds <= 0 and not self._is_required):
            return None
        # The least loaded; among equals, the least recently used.
        client = min(available, key=lambda client: sum(batch.client is client for batch in self._in_flight.values()))
        self._clients.remove(client)
        self._clients.append(client)
        return client

    def _list_available_clients(self) -> list[ServiceClient]:
        return [client for client in self._clients if client.gpu_id] if len(self._in_flight) < MAX_IN_FLIGHT else []

    def _connect_services(self, config: ServiceConfig) -> None:
        connected = {client.address for client in self._clients}
        for address in config.list_addresses():
            if address not in connected and (client := connect_to_service(address, self.sandbox.file_descriptor)):
                self._clients.append(client)
        self._next_connect_time = time.monotonic() + CONNECT_INTERVAL_SECONDS

    def _send_batch(self, batch: _InFlightBatch) -> None:
        descriptors = batch.staged.descriptors
        size = int(descriptors[-1, column.FILE_END]) - batch.slot
        pixel_count = int(descriptors[:, column.WIDTH] @ descriptors[:, column.HEIGHT])
        request = Request(next(self._request_ids), descriptors, batch.slot, size, pixel_count)
        self._in_flight[request.request_id] = batch
        batch.client.send_message(request)

    def _reserve_slot(self, batch: _InFlightBatch) -> None:
        """Keep the caller from overwriting the files of `batch` before they are validated."""
        if batch.slot == self.sandbox.slots.overflow_slot:
            self.finish_batches()  # there is only one, so retaining it would block the next oversized file
        else:
            self.sandbox.slots.retain_slot(batch.slot)
            batch.is_slot_retained = True

    def _remove_batch(self, request_id: int) -> None:
        batch = self._in_flight.pop(request_id)
        if batch.is_slot_retained:
            self.sandbox.slots.release_slot(batch.slot)

    def _wait_for_message(self) -> None:
        """Wait for any message, or disconnect from all services: a fallback if a supervisor cannot kill a hung one."""
        if not self._receive_messages(2 * self.sandbox.options.timeout_seconds):
            for client in list(self._clients):
                self._disconnect_client(client)

    def _receive_messages(self, timeout: float) -> bool:
        """Handle all messages that have arrived, waiting up to `timeout` for the first. False if there was none."""
        has_received = False
        while self._clients:
            poller = select.poll()
            for client in self._clients:
                poller.register(client, select.POLLIN)
            start_time = time.monotonic()
            readable = dict(poller.poll(0 if has_received else timeout * 1000))
            self._budget.record_wait(time.monotonic() - start_time)
            if not readable:
                break
            has_received = True
            for client in [client for client in self._clients if client.fileno() in readable]:
                self._handle_message(client, client.receive_message())
        return has_received

    def _handle_message(self, client: ServiceClient, message: GpuId | ValidationReply | DecodeReply | None) -> None:
        if message is None:
            self._disconnect_client(client)
        elif isinstance(message, GpuId):
            client.gpu_id = message
        elif isinstance(message, ValidationReply):
            batch = self._in_flight[message.request_id]
            if not batch.is_validated:
                self._apply_statistics(batch, message.statistics)
            if message.is_final:
                self._remove_batch(message.request_id)
        else:
            accepted_facts = self._in_flight[message.request_id].accepted_facts
            for facts, (backend, rejection) in zip(accepted_facts, message.results, strict=False):
                facts.nvjpeg_refusal = rejection
                if backend and client.gpu_id:
                    self._counts[client.gpu_id][f"nvjpeg_{backend}_images"] += 1
            self._remove_batch(message.request_id)

    def _apply_statistics(self, batch: _InFlightBatch, statistics: NDArray[np.uint64]) -> None:
        """Complete the facts of the images that a service accepted, and validate the others on the CPU."""
        staged = batch.staged
        rejected_indices = staged.apply_statistics(statistics)
        accepted_indices = sorted(set(staged.indices).difference(rejected_indices))
        if accepted_indices and not batch.client.is_verified and not self._verify_facts(batch, accepted_indices):
            self._validate_on_cpu(batch, staged.indices)
            return
        self._validate_on_cpu(batch, rejected_indices)
        batch.accepted_facts = [staged.facts[index] for index in accepted_indices]
        if batch.client.gpu_id:
            self._counts[batch.client.gpu_id]["images_decoded"] += len(accepted_indices)
        self._budget.record_accepted_bytes(_sum_sizes(batch.spans, accepted_indices))

    def _verify_facts(self, batch: _InFlightBatch, indices: list[int]) -> bool:
        """Repeat a service's first batch on the CPU, which also shows how much time the GPU saves."""
        start_time = time.monotonic()
        expected = self.sandbox.inspect_images([batch.spans[index] for index in indices])
        self._budget.cpu_seconds_per_byte = (time.monotonic() - start_time) / _sum_sizes(batch.spans, indices)
        batch.client.is_verified = expected == [batch.staged.facts[index] for index in indices]
        if not batch.client.is_verified and all(facts.digest for facts in expected):  # else the CPU decoder failed
            batch.client.send_message(Mismatch())
        return batch.client.is_verified

    def _validate_on_cpu(self, batch: _InFlightBatch, indices: list[int]) -> None:
        if indices:
            start_time = time.monotonic()
            all_facts = self.sandbox.inspect_images([batch.spans[index] for index in indices])
            self._budget.record_cpu_fallback(time.monotonic() - start_time)
            for index, facts in zip(indices, all_facts, strict=True):
                batch.staged.facts[index] = facts
        batch.is_validated = True

    def _disconnect_client(self, client: ServiceClient) -> None:
        """Close the connection, and validate its unanswered batches on the CPU."""
        self._clients.remove(client)
        client.close()
        for request_id, batch in list(self._in_flight.items()):
            if batch.client is client:
                if not batch.is_validated:
                    self._validate_on_cpu(batch, batch.staged.indices)
                self._remove_batch(request_id)


def _sum_sizes(spans: Sequence[Span], indices: list[int]) -> int:
    return sum(spans[index][1] for index in indices)
