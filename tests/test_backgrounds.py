import pytest
import torch
from tensordict import TensorDict
from torchrl.envs import SerialEnv, TransformedEnv, check_env_specs

from rotoc_torchrl import NoiseBackground, VideoBackground
from tests.helpers import write_video
from tests.toys import BLUE, Sides


def paint(background, images, **entries):
    return background(TensorDict(pixels=images, **entries))["pixels"]


def levels(pixels):
    """The red level of the clip, read from a row that `Sides` leaves blue."""
    return pixels[..., 0, 8, 0].long()


@pytest.fixture(params=["noise", "video"])
def make(request, clips):
    if request.param == "noise":
        return NoiseBackground
    return lambda **options: VideoBackground(clips, **options)


@pytest.fixture
def counting(tmp_path):
    return write_video(tmp_path / "counting.mov", range(7))


def test_layouts_and_dtypes_agree(make):
    images = torch.randint(256, (4, 3, 12, 10), dtype=torch.uint8)
    untouched = images.clone()
    painted = paint(make(seed=0), images)
    red, green, blue = images.unbind(1)
    keyed = ((blue > red) & (blue > green)).unsqueeze(1).expand_as(images)
    assert torch.equal(painted[~keyed], images[~keyed])
    assert (painted[keyed] != images[keyed]).float().mean() > 0.9
    assert torch.equal(paint(make(seed=0), images.movedim(1, -1)), painted.movedim(1, -1))
    torch.testing.assert_close(paint(make(seed=0), images / 255), painted / 255)
    assert torch.equal(images, untouched)


def test_a_mask_replaces_the_colour_key(make):
    images = torch.full((2, 3, 8, 8), 251, dtype=torch.uint8)
    left = (torch.arange(8) < 4).expand(8, 8)
    for mask in (left, "sky", lambda frames: left):
        painted = paint(make(seed=0, mask=mask), images, sky=left.expand(2, 8, 8))
        assert (painted[..., 4:] == 251).all()
        assert (painted[..., :4] != 251).float().mean() > 0.9


def test_batched_environments_differ_and_repeat_under_a_seed(make):
    def rollout(seed):
        env = TransformedEnv(SerialEnv(3, Sides), make(seed=seed))
        check_env_specs(env)
        return env.rollout(4)["pixels"][:, :, :, 8]

    first = rollout(0)
    assert not torch.equal(first[0], first[1])
    assert torch.equal(first, rollout(0))
    assert not torch.equal(first, rollout(1))


def test_the_global_generator_is_left_alone(make):
    before = torch.get_rng_state()
    paint(make(), BLUE.expand(3, 8, 8))
    assert torch.equal(torch.get_rng_state(), before)


def test_noise_is_nearly_uniform_and_fresh():
    background = NoiseBackground(seed=0)
    first, second = (paint(background, BLUE.expand(3, 200, 200)).float() for _ in range(2))
    assert first.mean().item() == pytest.approx(127.3, abs=1)
    assert first.std().item() == pytest.approx(74, abs=1)
    assert (first == second).float().mean() < 0.01


def test_video_advances_once_per_observation_through_resets_and_wraps(counting):
    env = TransformedEnv(Sides(episode_steps=4), VideoBackground(counting, seed=0))
    episodes = [env.rollout(4) for _ in range(4)]
    seen = torch.cat([torch.cat([e["pixels"][:1], e["next", "pixels"]]) for e in episodes])
    assert (levels(seen).diff() % 7 == 1).all()


def test_redraw_moves_each_episode(counting):
    env = TransformedEnv(Sides(episode_steps=4), VideoBackground(counting, seed=0, redraw=True))
    episodes = torch.stack([env.rollout(4) for _ in range(12)])
    assert (levels(episodes["pixels"]).diff() % 7 == 1).all()
    assert len(set((levels(episodes["pixels"][:, 0]).diff() % 7).tolist())) > 2


def test_a_partial_reset_leaves_the_other_videos_alone(counting):
    makers = [lambda: Sides(episode_steps=2), lambda: Sides(episode_steps=50)]
    env = TransformedEnv(SerialEnv(2, makers), VideoBackground(counting, seed=0))
    rollout = env.rollout(9, break_when_any_done=False)
    assert (levels(rollout["pixels"][1]).diff() % 7 == 1).all()
    assert (levels(rollout["pixels"][0]).diff() % 7).tolist() == [1, 2] * 4


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.zeros(9, 8, 8, dtype=torch.uint8), "before any frame stacking"),
        (torch.zeros(8, 8, dtype=torch.uint8), "RGB frames"),
        (torch.zeros(3, 8, 3, dtype=torch.uint8), "channels_last"),
        (torch.zeros(3, 8, 8, dtype=torch.long), "uint8"),
        (torch.full((3, 8, 8), 255.0), r"floats in \[0, 1\]"),
    ],
)
def test_bad_frames_say_what_was_expected(make, images, message):
    with pytest.raises(ValueError, match=message):
        paint(make(), images)


def test_bad_keys_and_masks_say_what_was_expected(make):
    with pytest.raises(KeyError, match=r"expected the key 'image'.*pixels"):
        TransformedEnv(Sides(), make(in_keys=["image"])).reset()
    with pytest.raises(ValueError, match=r"bool mask of shape \[8, 8\]"):
        paint(make(mask=torch.ones(8, 8)), BLUE.expand(3, 8, 8))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_batch_is_painted_on_its_gpu(clips):
    sky = torch.zeros(64, 3, 24, 24, dtype=torch.uint8, device="cuda")
    sky[:, 2] = 9

    def painted(transform, frames):
        return transform(TensorDict(pixels=frames))["pixels"]

    noise = painted(NoiseBackground(seed=0), sky)
    assert noise.is_cuda and noise.float().std().item() == pytest.approx(74, abs=2)
    assert torch.equal(noise, painted(NoiseBackground(seed=0), sky))
    video = painted(VideoBackground(clips, seed=0), sky)
    assert torch.equal(video.cpu(), painted(VideoBackground(clips, seed=0), sky.cpu()))
