"""A replay buffer that stores each frame once and rebuilds the frame stacks as it samples."""

import math
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import LazyTensorStorage, ReplayBuffer, Storage

from rotoc_torchrl.replay.lookalikes import (
    THUMBNAIL_SIZE,
    candidate_count,
    lookalike_groups,
    thumbnails,
)
from rotoc_torchrl.replay.sampler import ChunkSampler

CHANNELS = 3


class FrameReplay:
    """Chunks of transitions over a ring of frames.

    A row holds one frame, with the action and reward that led to it. An episode opens with a row
    for the frame of its reset, so it takes one row more than it has transitions. Rows are numbered
    from the start of the run; row n lives at `n % rows`.

    Args:
        rows: the size of the ring; see `rows_for`.
        batch_size: chunks per sample, B.
        chunk_length: transitions per chunk, L.
        frame_stack: frames per observation.
        group_size: above 1, a batch is groups of this many chunks whose first frames look alike.
    """

    def __init__(
        self,
        rows: int,
        batch_size: int,
        chunk_length: int,
        frame_stack: int,
        device: torch.device | str = "cpu",
        group_size: int = 1,
    ) -> None:
        self.rows = rows
        self.frame_stack = frame_stack
        self.written = 0
        self.storage = LazyTensorStorage(rows, device=device)
        self.sampler = _HistorySampler(chunk_length, frame_stack, group_size, rows)
        self.buffer = ReplayBuffer(
            storage=self.storage, sampler=self.sampler, batch_size=batch_size * (chunk_length + 1)
        )

    @staticmethod
    def rows_for(transitions: int, episode_length: int) -> int:
        """The rows that `transitions` take, in episodes of `episode_length` decisions."""
        return transitions + math.ceil(transitions / episode_length)

    @property
    def oldest(self) -> int:
        """The number of the oldest row that is still stored."""
        return max(0, self.written - self.rows)

    @property
    def can_sample(self) -> bool:
        return self.sampler.has_chunk()

    def extend(self, transitions: TensorDictBase) -> None:
        """Store consecutive transitions `[T]` of one environment, as a collector yields them."""
        for transition in transitions.unbind(0):
            arrival = _row(transition["next"], transition["action"])
            if transition["is_init"].item():
                opening = arrival.apply(torch.zeros_like)
                opening.update(_observation(transition))
                opening["first"] = torch.ones_like(opening["first"])
                self.write(torch.stack([opening, arrival]))
            else:
                self.write(arrival.unsqueeze(0))

    def write(self, rows: TensorDictBase) -> None:
        """Append rows as `read` returns them: on the CPU."""
        openings = rows["first"].nonzero().squeeze(-1) + self.written
        if self.sampler.group_size > 1:
            places = self._places(self.written, self.written + len(rows))
            self.sampler.thumbnails[places] = thumbnails(rows["frame"])
        rows = rows.to(self.storage.device, non_blocking=True)
        if len(rows) == 1:
            # Unlike `extend`, this does not wait for a GPU.
            self.buffer.add(rows[0])
        else:
            self.buffer.extend(rows)
        self.written += len(rows)
        self.sampler.track(openings, self.oldest, self.written)

    def read(self, start: int, stop: int) -> TensorDictBase:
        """The rows numbered `start` to `stop`, on the CPU."""
        return self.storage.get(self._places(start, stop)).cpu()

    def _places(self, start: int, stop: int) -> Tensor:
        return (torch.arange(start, stop) - self.sampler.origin) % self.rows

    def resume_at(self, row: int) -> None:
        """Make `row` the number of the first row that this empty buffer will be given."""
        self.written = self.sampler.origin = row

    def sample(self) -> TensorDictBase:
        """`[B, L]` transitions. The frame stacks are views that overlap: do not write to them."""
        rows = self.buffer.sample()
        stacks = stack_frames(rows["frame"], self.frame_stack)
        arrivals = slice(self.frame_stack, None)
        action = rows["action"][:, arrivals]
        following = {key: rows[key][:, arrivals] for key in ("reward", "done", "terminated")}
        return TensorDict(
            pixels=stacks[:, :-1],
            action=action,
            next={"pixels": stacks[:, 1:], **following},
            batch_size=action.shape[:2],
        )


def stack_frames(frames: Tensor, count: int) -> Tensor:
    """`[..., T, 3, H, W]` frames as a view of `[..., T - count + 1, 3 * count, H, W]` stacks."""
    return frames.flatten(-4, -3).unfold(-3, CHANNELS * count, CHANNELS).movedim(-1, -3)


def _observation(tensordict: TensorDictBase) -> dict[str, Tensor]:
    entries = {"frame": tensordict["pixels"][-CHANNELS:]}
    if "state" in tensordict:
        entries["state"] = tensordict["state"]
    return entries


def _row(following: TensorDictBase, action: Tensor) -> TensorDictBase:
    return TensorDict(
        **_observation(following),
        action=action,
        reward=following["reward"],
        done=following["done"],
        terminated=following["terminated"],
        first=torch.tensor(False),
    )


class _HistorySampler(ChunkSampler):
    """Samples the L + 1 rows of a chunk, preceded by the older frames of its first stack.

    It is told where episodes open, so a draw does not scan the storage.
    """

    def __init__(self, chunk_length: int, frame_stack: int, group_size: int, rows: int) -> None:
        super().__init__(chunk_length + 1)
        self.history = frame_stack - 1
        self.group_size = group_size
        self.thumbnails = torch.zeros(rows if group_size > 1 else 0, THUMBNAIL_SIZE)
        self.origin = 0
        self.openings = torch.zeros(0, dtype=torch.long)
        self.oldest = self.written = 0

    def track(self, openings: Tensor, oldest: int, written: int) -> None:
        self.oldest, self.written = oldest, written
        if len(openings) or (len(self.openings) and self.openings[0] < oldest):
            known = torch.cat([self.openings, openings])
            self.openings = known[known >= oldest]

    def has_chunk(self) -> bool:
        starts, stops = self._spans()
        return bool((stops - starts >= self.slice_len).any())

    def _spans(self) -> tuple[Tensor, Tensor]:
        # The episode that the ring has cut comes first. Its oldest rows lack their history.
        starts = torch.cat([torch.tensor([self.oldest + self.history]), self.openings])
        return starts, torch.cat([self.openings, torch.tensor([self.written])])

    def _get_stop_and_length(
        self, storage: Storage, fallback: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        starts, stops = self._spans()
        # The sampler wraps the rows that it draws, and reads no stop.
        places = (starts - self.origin).unsqueeze(-1)
        return places, places, stops - starts

    def _grouped_chunks(self, count: int, rows: int) -> Tensor:
        starts, stops = self._spans()
        chunks = (stops - starts - self.slice_len + 1).clamp_(min=0)
        chunks_so_far = chunks.cumsum(0)
        total, groups = int(chunks_so_far[-1]), count // self.group_size
        # Where there is room, candidates share no transition, which would be its own negative.
        candidates = candidate_count(total // (self.slice_len - 1), groups, self.group_size)
        draws = (torch.arange(candidates) * total + torch.randint(total, ())) // candidates
        episodes = torch.searchsorted(chunks_so_far, draws, right=True)
        places = (draws + (starts + chunks - chunks_so_far)[episodes] - self.origin) % rows
        chosen = lookalike_groups(self.thumbnails[places], groups, self.group_size)
        return (places[chosen].view(-1, 1) + torch.arange(self.slice_len)) % rows

    def sample(self, storage: Storage, batch_size: int) -> tuple[Any, dict[str, Any]]:
        if self.group_size > 1:
            chunks = self._grouped_chunks(batch_size // self.slice_len, storage.max_size)
        else:
            (chunks,), _ = super().sample(storage, batch_size)
        first = storage._storage["first"]
        columns = [chunks.to(first.device, non_blocking=True)]
        for _ in range(self.history):
            # As in the environment, an episode's first frame stands in for those before it.
            earliest = columns[0][:, :1]
            columns.insert(0, (earliest - (~first[earliest]).long()) % storage.max_size)
        return torch.cat(columns, 1), {}
