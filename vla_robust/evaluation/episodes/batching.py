"""Replans that wait for the policy. Several are sampled in one call, and equal ones only once.

Their chunks come back to the CPU together, and stay there. On a GPU, each episode's own small operations
would each wait for the device, which takes a whole round of time slices if other processes use it.
"""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from vla_robust.control import Controller, Replan
from vla_robust.control.controller import LATENCY
from vla_robust.control.replan import batched_inputs
from vla_robust.evaluation.episodes.adversary import Attack, run_attacks
from vla_robust.evaluation.episodes.padding import padded, padded_size
from vla_robust.policies.override import NO_OVERRIDE

Known = dict[bytes, tuple[Tensor, float]]
"""The chunks that the episodes of one initial state have been given, with the seconds that each took."""


@dataclass
class _Question[Who]:
    who: Who
    controller: Controller
    replan: Replan
    known: Known

    def answer(self, digest: bytes) -> Who:
        # The trace gets the time that the chunk took, so that latencies stay those of a robot.
        chunk, self.replan.trace[LATENCY] = self.known[digest]
        self.replan.chunk = chunk.clone()
        return self.who


class Batcher[Who]:
    """Its length is the number of different replans and attacks that wait."""

    def __init__(self, batch: int) -> None:
        self._batch, self._size = batch, padded_size(batch)
        self._waiting: dict[bytes, list[_Question[Who]]] = {}
        self._attacks: dict[Attack, Who] = {}

    def __len__(self) -> int:
        return len(self._waiting) + len(self._attacks)

    def attack(self, who: Who, attack: Attack) -> None:
        self._attacks[attack] = who

    def ask(self, who: Who, controller: Controller, replan: Replan, known: Known) -> list[Who]:
        """Returns `who` if the replan has its chunk already."""
        if replace(replan.override, attention={}) != NO_OVERRIDE:  # A batch has all of its cameras.
            started = time.perf_counter()
            with controller.computing():
                replan.chunk = replan.sample().cpu()
            replan.trace[LATENCY] = time.perf_counter() - started
            return [who]
        question, digest = _Question(who, controller, replan, known), _digest(replan)
        if digest in known:
            return [question.answer(digest)]
        self._waiting.setdefault(digest, []).append(question)
        return []

    def sample(self) -> list[Who]:
        """Give the oldest replans their chunks. Attacks cost more, so they wait for a full batch if they can.

        A batch has one instruction, because the padding of a shorter one would change its chunk, and one
        bias on the attention.
        """
        if not self._waiting or len(self._attacks) >= self._batch:
            kind = next(iter(self._attacks)).kind
            attacks = [each for each in self._attacks if each.kind == kind][: self._batch]
            run_attacks(attacks, self._size)
            return [self._attacks.pop(each) for each in attacks]
        firsts = {digest: each[0] for digest, each in self._waiting.items()}
        oldest = next(iter(firsts.values()))
        alike = (digest for digest in firsts if _kind(firsts[digest].replan) == _kind(oldest.replan))
        chosen, answered = list(islice(alike, self._batch)), []
        with oldest.controller.computing():
            chunks, seconds = _sample([firsts[digest].replan for digest in chosen], self._size)
        for digest, chunk in zip(chosen, chunks, strict=True):
            for question in self._waiting.pop(digest):
                question.known[digest] = chunk, seconds
                answered.append(question.answer(digest))
        return answered


def _kind(replan: Replan) -> tuple[str, list[tuple[str, float]]]:
    return replan.observation.instruction, sorted(replan.override.attention.items())


def _digest(replan: Replan) -> bytes:
    """Of all that the chunk depends on, for one policy."""
    digest = hashlib.sha256(replan.noise.numpy().tobytes() + repr(_kind(replan)).encode())
    for step in (*replan.observation.earlier, replan.observation):
        digest.update(repr((step.instruction, {name: f.shape for name, f in step.frames.items()})).encode())
        for array in (step.state, *step.frames.values()):
            digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _sample(replans: Sequence[Replan], size: int) -> tuple[list[Tensor], float]:
    started, policy = time.perf_counter(), replans[0].policy
    full = [replans[row] for row in padded(torch.arange(len(replans)), size).tolist()]
    inputs = batched_inputs(policy, [replan.observation for replan in full])
    encoding = policy.encode(*inputs, replans[0].override)
    chunks = policy.sample(encoding, torch.cat([replan.noise for replan in full])).float()
    return list(chunks[: len(replans)].cpu()), time.perf_counter() - started
