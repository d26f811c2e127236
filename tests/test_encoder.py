import pytest
import torch
from torch.nn import functional as F

from rotoc_torchrl.errors import RotocError
from rotoc_torchrl.modules import Convolutions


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


def test_motion_input_refuses_a_single_frame():
    with pytest.raises(RotocError, match="at least 2 RGB frames"):
        Convolutions((3, 84, 84), motion=True)
