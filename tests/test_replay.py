import math
from collections import Counter

import pytest
import torch
from tensordict import TensorDict
from torch.nn import functional as F
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

from rotoc_torchrl import ChunkSampler, RandomShift
from rotoc_torchrl.envs import PixelEnv
from rotoc_torchrl.replay import FrameReplay
from rotoc_torchrl.training.building import build_replay
from rotoc_torchrl.training.compose import compose_config
from rotoc_torchrl.training.experience import Experience
from tests.helpers import make_agent
from tests.toys import Numbered


def collected(count, frame_stack=3):
    env = PixelEnv(Numbered(image_size=2), frame_stack=frame_stack)
    experience = Experience(env, make_agent("preset=smoke"), 0, torch.device("cpu"))
    return [experience.collect(random=True) for _ in range(count)]


def serial(stacks):
    """The number of each stack's newest frame."""
    return stacks[..., -3, 0, 0].long() * 256 + stacks[..., -2, 0, 0]


@pytest.mark.parametrize(
    ("length", "frame_stack", "group_size"), [(1, 3, 1), (2, 3, 1), (3, 4, 1), (2, 1, 1), (2, 3, 2)]
)
def test_chunks_equal_what_was_collected_through_three_wraps(length, frame_stack, group_size):
    replay = FrameReplay(37, 200 * group_size, length, frame_stack, group_size=group_size)
    transitions = collected(110, frame_stack)
    everything = torch.cat(transitions)
    position = {int(number): i for i, number in enumerate(serial(everything["pixels"]))}
    for count, transition in enumerate(transitions, start=1):
        replay.extend(transition)
        if not replay.can_sample:
            continue
        chunks = replay.sample()
        starts = torch.tensor([position[int(n)] for n in serial(chunks["pixels"][:, 0])])
        expected = everything[starts[:, None] + torch.arange(length)]
        for key, value in chunks.items(True, True):
            assert torch.equal(value, expected[key]), key
        assert not chunks["next", "done"][:, :-1].any()
        assert not chunks["next", "terminated"].any()
        # Exactly the chunks that lie in one episode and whose frames are all still stored.
        oldest_frames = serial(everything["pixels"][:, :3])
        possible = {
            i
            for i in range(count - length + 1)
            if oldest_frames[i] >= replay.oldest
            and not everything["next", "done"][i : i + length - 1].any()
        }
        assert set(starts.tolist()) <= possible
        assert len(set(starts.tolist())) >= len(possible) - 1
    assert replay.written > 3 * replay.rows


def test_each_frame_is_stored_once_as_bytes():
    replay = FrameReplay(100, 4, 2, 3)
    replay.extend(torch.cat(collected(40)))
    frames = replay.read(0, replay.written)["frame"]
    assert frames.dtype == torch.uint8
    assert frames.shape[1:] == (3, 2, 2)
    assert serial(frames).tolist() == list(range(replay.written))


def test_draws_are_uniform_over_transitions():
    replay = FrameReplay(50, 40_000, 2, 3)
    replay.extend(torch.cat(collected(70)))
    counts = torch.tensor(list(Counter(serial(replay.sample()["pixels"][:, 0]).tolist()).values()))
    assert counts.max() / counts.min() < 1.2


def replay_under(shades, batch_size, group_size):
    """One long episode of flat frames. Each row's action is its number."""
    count = len(shades)
    config = compose_config([f"batch_size={batch_size}", f"group_size={group_size}"])
    replay = build_replay(config.replace(image_size=8, replay_capacity=count), torch.device("cpu"))
    flags = torch.zeros(count, 1, dtype=torch.bool)
    rows = TensorDict(
        frame=shades.byte().view(-1, 1, 1, 1).repeat(1, 3, 8, 8),
        action=torch.arange(count).view(-1, 1),
        reward=flags.float(),
        done=flags,
        terminated=flags,
        first=torch.arange(count) == 0,
        batch_size=[count],
    )
    replay.write(rows)
    return replay


def test_a_group_shares_its_background_and_no_transition():
    torch.manual_seed(0)
    # A clip of 200 frames, played ten times.
    replay = replay_under(torch.arange(2000) % 200, batch_size=24, group_size=8)
    for _ in range(20):
        chunks = replay.sample()
        shades = chunks["pixels"][:, 0, -1, 0, 0].view(3, 8)
        assert (shades.amax(1) - shades.amin(1)).median() <= 5
        assert len(chunks["action"].unique()) == 24 * 2


def test_groups_favour_no_chunk_however_rare_its_look():
    torch.manual_seed(0)
    shades = torch.cat([torch.zeros(40), torch.rand(12) ** 3 * 255])
    replay = replay_under(shades, batch_size=6, group_size=2)
    drawn = torch.cat([replay.sample()["action"][:, 0, 0] for _ in range(1500)])
    # Each of the 50 chunks is expected 180 times, give or take 13.
    counts = drawn.bincount()[1:]
    assert len(counts) == 50
    assert (counts - 180).abs().max() < 50


def test_chunk_sampler_on_a_stock_buffer_does_not_favour_a_short_episode():
    episodes = torch.tensor([0] * 100 + [1] + [2] * 2)
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(103), sampler=ChunkSampler(2), batch_size=40_000
    )
    buffer.extend(TensorDict(collector={"traj_ids": episodes}, batch_size=[103]))
    drawn = buffer.sample()["collector", "traj_ids"]
    assert drawn.shape == (20_000, 2)
    assert torch.equal(drawn[:, 0], drawn[:, 1])
    assert (drawn == 2).float().mean().item() == pytest.approx(0.01, abs=0.003)


@pytest.mark.parametrize("capacity", [100, 10])
@pytest.mark.parametrize("environments", [(), (2,)])
@pytest.mark.parametrize("mark", ["is_init", "done", "traj_ids"])
def test_a_chunk_crosses_no_reset_whichever_key_shows_it(mark, environments, capacity):
    storage = LazyTensorStorage(capacity * math.prod(environments), ndim=1 + len(environments))
    buffer = TensorDictReplayBuffer(storage=storage, sampler=ChunkSampler(2), batch_size=2000)
    time = torch.arange(3).expand(*environments, 3)
    for episode in range(4):
        rollout = TensorDict(
            serial=time + 10 * episode,
            is_init=((time == 0) & (mark == "is_init"))[..., None],
            next={"done": ((time == 2) & (mark == "done"))[..., None].repeat_interleave(2, -1)},
            collector={"traj_ids": torch.full_like(time, episode * (mark == "traj_ids"))},
            batch_size=time.shape,
        )
        buffer.extend(rollout)
    starts = [10, 11, 20, 21, 30, 31] + [0, 1] * (capacity > 12)
    assert set(map(tuple, buffer.sample()["serial"].tolist())) == {(s, s + 1) for s in starts}


def offset_of(shifted, image, pad):
    padded = F.pad(image[None].float(), (pad,) * 4, mode="replicate")[0]
    height, width = image.shape[-2:]
    (found,) = [
        (y, x)
        for y in range(2 * pad + 1)
        for x in range(2 * pad + 1)
        if torch.equal(padded[:, y : y + height, x : x + width], shifted.float())
    ]
    return found


def test_shift_on_a_buffer_is_pad_and_crop_with_an_offset_per_stack():
    image = torch.randint(256, (9, 10, 12), dtype=torch.uint8)
    images = image.expand(4, -1, -1, -1)
    storage = LazyTensorStorage(4)
    buffer = TensorDictReplayBuffer(storage=storage, transform=RandomShift(2), batch_size=300)
    buffer.extend(TensorDict(pixels=images, next={"pixels": images}, batch_size=[4]))
    batch = buffer.sample()
    now, following = ([offset_of(s, image, 2) for s in b["pixels"]] for b in (batch, batch["next"]))
    assert len(set(now)) == len(set(following)) == 25
    assert sum(a == b for a, b in zip(now, following, strict=True)) < 30
    assert torch.equal(storage[:]["pixels"], images)


@pytest.mark.parametrize("shape", [(3, 8, 8), (9, 8, 8), (9, 20, 30)])
def test_shift_is_seedable_and_takes_channels_last(shape):
    images = torch.rand(5, 2, *shape)
    first = RandomShift(seed=1).shift(images)
    last = RandomShift(seed=1).shift(images.movedim(-3, -1))
    assert torch.equal(first, last.movedim(-1, -3))
    assert not torch.equal(first, RandomShift(seed=2).shift(images))


def test_shift_says_what_it_expected():
    with pytest.raises(ValueError, match=r"\[..., C, H, W\]"):
        RandomShift().shift(torch.zeros(8, 8))
    with pytest.raises(KeyError, match="pixels"):
        RandomShift()(TensorDict(image=torch.zeros(9, 8, 8)))
