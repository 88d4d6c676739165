import pytest
import smooth
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def test_equals_torch():
    x = torch.randn(1000, device=DEVICE)
    t = (x / 2).clamp(0, 1)
    torch.testing.assert_close(smooth.step(x, width=2), t * t * (3 - 2 * t))


def test_refuses_a_width_of_zero():
    with pytest.raises(ValueError, match="positive"):
        smooth.step(torch.ones(1, device=DEVICE), 0)
