import numpy as np
import pytest
import torch

from tests.cameras.distortions.test_family import scenes
from vla_robust.cameras.restoration import lessons
from vla_robust.cameras.restoration.learning import SHIPPED
from vla_robust.cameras.restoration.muon import Muon, orthogonalised
from vla_robust.cameras.restoration.network import RestorerNetwork
from vla_robust.core.sources import digest


@pytest.mark.parametrize("size", [(64, 64), (7, 5), (97, 131), (480, 640)])
def test_untrained_it_returns_a_frame_of_any_size_as_it_is(size):
    frames = scenes(1, *size)
    with torch.no_grad():
        restored, scores = RestorerNetwork()(frames)
    torch.testing.assert_close(restored, frames, atol=1e-5, rtol=0)
    assert scores.shape == (1,)


def test_a_thing_is_part_of_the_scene_to_restore_and_no_fault(monkeypatch):
    for name, share in {"CLEAN": 1, "WITH_THINGS": 1, "MOVED": 0, "LIVE": 0}.items():
        monkeypatch.setattr(lessons, name, share)
    frames = torch.full((12, 3, 48, 64), 100 / 255)
    seen, scene, _, weights = lessons.make_lesson(frames, np.random.default_rng(0))
    things = (scene - frames).abs().amax(dim=1, keepdim=True) > 0.1
    assert torch.equal(seen, scene) and things.flatten(1).any(dim=1).sum() >= 8
    assert weights[things].min() > 3 * weights[~things].median()


@pytest.mark.parametrize("shape", [(3, 8, 40), (3, 40, 8)])
def test_newton_schulz_keeps_the_singular_vectors_and_levels_their_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.linspace(
        0.2, 3, shape[2]
    )
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalised(matrices) @ right.mT
    assert (core - core.diagonal(dim1=1, dim2=2).diag_embed()).abs().max() < 1e-3
    assert (core.diagonal(dim1=1, dim2=2) - 1).abs().max() < 0.35


def test_matrices_move_as_under_torchs_muon_and_vectors_as_under_adam():
    generator = torch.Generator().manual_seed(0)
    ours, theirs = (
        [torch.ones(6, 20, requires_grad=True), torch.ones(6, requires_grad=True)] for _ in range(2)
    )
    optimizers = [
        Muon(ours, lr=0.1),
        torch.optim.Muon(theirs[:1], 0.1, 0.02, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(theirs[1:], 0.1, betas=(0.9, 0.99)),
    ]
    for _ in range(3):
        for first, second in zip(ours, theirs, strict=True):
            first.grad = torch.randn(first.shape, generator=generator)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0] - theirs[0]).norm() < 0.05 * (theirs[0] - 1).norm()
    assert torch.equal(ours[1], theirs[1])


@pytest.mark.parametrize("shipped", SHIPPED, ids=lambda shipped: shipped.name)
def test_the_code_names_the_shipped_weights_so_that_new_ones_end_the_reuse_of_old_results(shipped):
    assert digest(shipped.path.read_bytes()) == shipped.digest
