"""The patches of an image on which its model error is measured."""

from torch import Tensor

PATCH_SIDE, MIN_PATCH_SIDE = 512, 24


def extract_patches(f: Tensor, scale: Tensor) -> Tensor:
    """Up to nine patches of the first plane of `f`, less their means and over `scale` (B,).

    The result is (B, patches, C ≤ 3, H, W).
    """
    patches = f[:, :3, 0]
    for axis in (2, 3):
        length = patches.shape[axis]
        side = min(PATCH_SIDE, length)
        patches = patches.unfold(axis, side, max((length - side) // 2, side // 4, 1))
    patches = patches.movedim(1, 3).flatten(1, 2)
    return (patches - patches.mean((3, 4), True)).div_(scale.view(-1, 1, 1, 1, 1))
