"""Trains a CNN and an LSTM on scikit-learn's digits, and exports them. It needs torch.

The digits are those of E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

TRAINING_ROWS, CALIBRATION_ROWS, EPOCHS = 1000, 200, 30


class Reader(nn.Module):
    """Reads an image row by row."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 24, batch_first=True), nn.Linear(24, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(images[:, 0])[0][:, -1])


def convolutional() -> nn.Module:
    first = nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, nn.Conv2d(6, 12, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(192, 10))


def main(folder: Path) -> None:
    torch.manual_seed(0)
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = torch.tensor(digits.images[order, None] / 16).float(), torch.tensor(digits.target[order])
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "known.npz", image=images[:CALIBRATION_ROWS])
    np.savez(folder / "unseen.npz", image=images[TRAINING_ROWS:])
    for name, model in {"cnn": convolutional(), "lstm": Reader()}.items():
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(EPOCHS):
            for batch in torch.randperm(TRAINING_ROWS).split(50):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
                optimizer.step()
        right = model(images[TRAINING_ROWS:]).argmax(1) == labels[TRAINING_ROWS:]
        print(f"{name}: right on {right.float().mean():.1%} of {len(right)} unseen digits")
        names = {"input_names": ["image"], "output_names": ["logits"]}
        torch.onnx.export(model.eval(), (images[:1],), folder / f"{name}.onnx", dynamo=False, **names)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
