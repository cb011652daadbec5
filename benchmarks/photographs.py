"""Crops of scikit-learn's two sample photographs, normalised as models of ImageNet want them.

python benchmarks/photographs.py SIDE FOLDER    # writes knownSIDE.npz and unseenSIDE.npz
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
KNOWN, UNSEEN = 32, 16
LEAST_CROP = 128


def crops(count: int, side: int) -> np.ndarray:
    """Squares of random size and place, half of them mirrored, in the shape (count, 1, 3, side, side)."""
    random, photographs, found = np.random.default_rng(0), load_sample_images().images, []
    for at in range(count):
        whole = photographs[random.integers(len(photographs))]
        size = random.integers(LEAST_CROP, min(whole.shape[:2]))
        top, left = (random.integers(length - size) for length in whole.shape[:2])
        square = Image.fromarray(whole[top : top + size, left : left + size]).resize((side, side))
        pixels = np.asarray(square)[:, :: -1 if at % 2 else 1] / 255
        found.append(((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None])
    return np.array(found, np.float32)


def write(side: int, folder: Path) -> tuple[Path, Path]:
    """Write the crops to calibrate on and the unseen ones, and return the two files."""
    files = folder / f"known{side}.npz", folder / f"unseen{side}.npz"
    for file, pixels in zip(files, np.split(crops(KNOWN + UNSEEN, side), [KNOWN])):
        np.savez(file, pixel_values=pixels)
    return files


if __name__ == "__main__":
    write(int(sys.argv[1]), Path(sys.argv[2]))
