import pytest
import torch
from torch.nn import functional as F

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.modules import Convolutions
from tests.helpers import make_agent


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("count", [2, 3, 4])
def test_motion_input_convolves_the_differences_and_a_faint_last_frame(count, centre):
    torch.manual_seed(0)
    shape = (3 * count, 9, 9)
    encoder = Convolutions(shape, [2], centre=centre, init="orthogonal", motion=True)
    pixels = torch.randint(256, (5, *shape), dtype=torch.uint8)
    frames = (pixels / 255 - 0.5 * centre).split(3, 1)
    changes = [2 * (frames[i] - frames[i + 1]) for i in range(count - 1)]
    expected = F.relu(encoder.layers[0](torch.cat([*changes, frames[-1] / 4], 1)))
    torch.testing.assert_close(encoder(pixels), expected.permute(0, 2, 3, 1).flatten(1))


@pytest.mark.parametrize(("algorithm", "sees"), [("rotoc", True), ("rotoc_grouped", False)])
def test_only_motion_input_keeps_a_still_picture_from_the_older_frames_weights(algorithm, sees):
    convolutions = make_agent("preset=smoke", f"algorithm={algorithm}").encoder.convolutions
    still = torch.randint(256, (3, 24, 24), dtype=torch.uint8).repeat(3, 1, 1)
    convolutions(still).sum().backward()
    assert (convolutions.layers[0].weight.grad[:, :6].abs().max() > 1e-4) == sees


def test_motion_input_refuses_a_single_frame():
    with pytest.raises(RotocError, match="at least 2 RGB frames"):
        Convolutions((3, 84, 84), motion=True)
