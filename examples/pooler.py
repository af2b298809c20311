"""A convolutional sequence classifier with attention pooling."""

from torch import Tensor, nn
from torch.nn import functional


class Pooler(nn.Module):
    def __init__(self, features: int = 6, width: int = 16, classes: int = 5) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(features, width, kernel_size=3, padding=1)
        self.query = nn.Linear(width, width)
        self.head = nn.Linear(width, classes)

    def forward(self, frames: Tensor, mask: Tensor) -> dict[str, Tensor]:
        x = functional.gelu(self.convolution(frames.transpose(1, 2))).transpose(1, 2)
        scores = (self.query(x[:, :1]) * x).sum(-1) * x.shape[-1] ** -0.5
        scores = scores.masked_fill(~mask, -float("inf"))
        return {"logits": self.head((scores.softmax(-1).unsqueeze(-1) * x).sum(1))}
