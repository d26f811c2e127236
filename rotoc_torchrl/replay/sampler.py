"""A slice sampler that is uniform over transitions."""

from typing import Any

import torch
from tensordict import NestedKey
from torch import Tensor
from torchrl.data import SliceSampler, Storage

from rotoc_torchrl.errors import RotocError


class ChunkSampler(SliceSampler):
    """Draws `[B, length]` chunks of consecutive steps, every possible chunk equally often.

    `SliceSampler` picks an episode first, so a two-step episode is drawn as often as a full one.
    That fills InfoNCE's batch with copies of the newest and oldest transitions. A chunk never
    crosses the write position, or a reset that `traj_key`, `("next", "done")` or `"is_init"`
    shows. Give the buffer `batch_size=B * length`.
    """

    def __init__(self, length: int, traj_key: NestedKey = ("collector", "traj_ids")) -> None:
        super().__init__(
            slice_len=length, traj_key=traj_key, output_layout="batch_time", init_key=None
        )

    def _get_stop_and_length(
        self, storage: Storage, fallback: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        # No one mark is enough: rollouts stop before `done`, and two collectors reuse their ids.
        rows = storage[:]
        ids, done, first = (
            rows.get(key, None) for key in (self.traj_key, ("next", "done"), "is_init")
        )
        marks = [] if done is None else [done]
        if ids is not None:
            marks.append(ids != ids.roll(-1, 0))
        if first is not None:
            marks.append(first.roll(-1, 0))
        if not marks:
            raise RotocError(f'the buffer needs {self.traj_key}, ("next", "done") or "is_init"')
        shape = rows.shape[: storage.ndim]
        ends = torch.cat([mark.reshape(*shape, -1) for mark in marks], -1).any(-1)
        return self._find_start_stop_traj(
            end=ends, at_capacity=storage._is_full, cursor=storage._last_cursor_index
        )

    def _sample_slices(
        self,
        lengths: Tensor,
        start_idx: Tensor,
        stop_idx: Tensor,
        seq_length: int,
        num_slices: int,
        storage_length: int,
        traj_idx: Tensor | None = None,
        *,
        storage: Storage,
    ) -> tuple[tuple[Tensor, ...], dict[str, Any]]:
        chunks_so_far = (lengths - seq_length + 1).clamp_(min=0).cumsum(0)
        total = int(chunks_so_far[-1])
        if total == 0:
            raise RotocError("no stored episode is long enough for one chunk")
        draws = torch.randint(total, (num_slices,), generator=self._rng, device=lengths.device)
        return self._get_index(
            lengths=lengths,
            start_idx=start_idx,
            stop_idx=stop_idx,
            seq_length=seq_length,
            num_slices=num_slices,
            storage_length=storage_length,
            traj_idx=torch.searchsorted(chunks_so_far, draws, right=True),
            storage=storage,
        )
