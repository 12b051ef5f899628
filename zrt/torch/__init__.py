"""For programs that use PyTorch. Importing this imports torch."""

from zrt.torch.loader import DataLoader

__all__ = ["DataLoader"]
