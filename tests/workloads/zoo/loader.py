import torch
from torch.utils.data import DataLoader, Dataset
from zoo import ROOT


class Samples(Dataset):
    def __init__(self, width):
        self.width = width
        self.paths = sorted((ROOT / "data/samples").iterdir())

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return torch.arange(self.width) * float(self.paths[index].read_text()) + 3


def run(width):
    return {"y": torch.cat(list(DataLoader(Samples(width), batch_size=2, num_workers=1))).mean(0)}
