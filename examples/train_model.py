"""Train a small torch model with `zrt.torch.DataLoader`, stop in mid-pass, and resume.

The only change from a PyTorch program is the import of `DataLoader`.
"""

import io
import itertools

import torch

from zrt.torch import DataLoader

SIDE = 16


class Bars(torch.utils.data.Dataset):
    """Noisy images of a bar, which lies (0) or stands (1)."""

    def __len__(self):
        return 1024

    def __getitem__(self, index):
        image, label = 0.3 * torch.randn(SIDE, SIDE), index % 2
        image[torch.randint(SIDE, ())] += 1
        return (image.T if label else image)[None], label


def build():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(1, 8, 5), torch.nn.AdaptiveMaxPool2d(1), torch.nn.Flatten()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(8, 2))
    loader = DataLoader(Bars(), batch_size=32, shuffle=True, num_workers=2)
    return model, torch.optim.Adam(model.parameters(), 0.02), loader


def train(model, optimizer, batches):
    for images, labels in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()


model, optimizer, loader = parts = build()
train(model, optimizer, itertools.islice(loader, 10))
torch.save([part.state_dict() for part in parts], checkpoint := io.BytesIO())

model, optimizer, loader = parts = build()  # as a new program would
for part, state in zip(parts, torch.load(io.BytesIO(checkpoint.getvalue())), strict=True):
    part.load_state_dict(state)
train(model, optimizer, loader)  # the other 22 batches of that pass
train(model, optimizer, loader)

images, labels = torch.utils.data.default_collate([Bars()[index] for index in range(256)])
accuracy = (model(images).argmax(1) == labels).float().mean()
print(f"accuracy {accuracy:.0%}")
