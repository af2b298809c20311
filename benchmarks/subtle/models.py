"""Each function of a `case` that `edits.py` names is a fixture, and the edits change this text."""

import itertools
import math

import torch
from torch import nn
from torch.nn import functional

import baselinekit


def rms_norm(x, weight):
    wide = x.float()
    return (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * weight


def rotate(x):
    frequencies = 10000.0 ** -(torch.arange(0, 16, 2) / 16)
    angles = torch.arange(x.shape[-2])[:, None] * frequencies
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    left, right = x.chunk(2, -1)
    return torch.cat([left * cos - right * sin, right * cos + left * sin], -1)


def attend(q, k, v):
    hidden = torch.ones(q.shape[-2], q.shape[-2]).triu(1).bool()
    scores = (q @ k.mT * 0.25).masked_fill(hidden, -math.inf)
    return scores.float().softmax(-1).to(q.dtype) @ v


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ParameterList(torch.ones(64) for _ in range(2))
        self.qkv, self.out = nn.Linear(64, 192), nn.Linear(64, 64)
        self.up, self.down = nn.Linear(64, 256), nn.Linear(128, 64)

    def forward(self, x):
        q, k, v = self.qkv(rms_norm(x, self.norms[0])).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        x = x + self.out(attend(rotate(q), rotate(k), v).transpose(1, 2).flatten(2))
        gate, value = self.up(rms_norm(x, self.norms[1])).chunk(2, -1)
        return x + self.down(functional.silu(gate) * value)


def language_model(case):
    return case.init_weights(nn.Sequential(nn.Embedding(200, 64), Block(), Block(), nn.Linear(64, 200)))


def decoder(case):
    tokens = case.randint(0, 200, (2, 24))

    def loss(logits):
        return functional.cross_entropy(logits.flatten(0, 1).float(), tokens.roll(-1, 1).flatten())

    return baselinekit.capture(language_model(case), tokens, loss=loss)


@torch.inference_mode()
def generation(case):
    model, tokens, scores = language_model(case), case.randint(0, 200, (8, 3)), []
    for _ in range(12):
        chances = (model(tokens)[:, -1].float() / 0.7).log_softmax(-1)
        best, token = chances.max(-1, keepdim=True)
        tokens = torch.cat([tokens, token], 1)
        scores.append(best)
    return {"tokens": tokens, "text": " ".join(map(str, tokens.tolist())), "scores": torch.cat(scores, 1)}


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16, eps=1e-5, momentum=0.1)

    def forward(self, x):
        return functional.relu(x + self.norm(self.conv(x)))


def convnet(case):
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)
    model = nn.Sequential(nn.Conv2d(3, 16, 3), Residual(), nn.MaxPool2d(2), Residual(), Residual(), *head)
    images = (case.rand(8, 3, 40, 40) - 0.45) / 0.225
    return baselinekit.capture(case.init_weights(model), images)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gates = nn.LSTM(8, 24, batch_first=True), nn.Linear(48, 48)

    def forward(self, x):
        state = x.new_zeros(len(x), 24)
        for step in self.lstm(x)[0].unbind(1):
            keep, update = self.gates(torch.cat([step, state], -1)).chunk(2, -1)
            keep = (keep + 1.0).sigmoid()
            state = keep * state + (1 - keep) * update.tanh()
        return state


def recurrent(case):
    return baselinekit.capture(case.init_weights(Recurrent()), case.randn(4, 30, 8))


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(32, 6)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 32)) for _ in range(6)
        )

    def forward(self, x):
        shares = self.router(x).float().softmax(-1)
        weights, chosen = shares.topk(2)
        weights = (weights / weights.sum(-1, keepdim=True)).to(x.dtype)
        mixed = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            mixed = mixed.index_add(0, rows, expert(x[rows]) * weights[rows, ranks, None])
        return {"mixed": mixed, "chosen": chosen, "balance": 6 * shares.mean(0).square().sum()}


def experts(case):
    return baselinekit.capture(case.init_weights(Experts()), case.randn(256, 32))


@torch.no_grad()
def diffusion(case):
    net = case.init_weights(
        nn.Sequential(
            nn.Conv2d(4, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.SiLU(), nn.Conv2d(16, 4, 3, padding=1)
        )
    )
    betas = torch.linspace(0.00085, 0.012, 1000)
    levels = (1 - betas).cumprod(0).flip(0)[::50]
    x = case.randn(2, 4, 12, 12)
    for now, then in itertools.pairwise(levels):
        plain, guided = net(x), net(x + 0.5)
        noise = plain + 3.0 * (guided - plain)
        clean = ((x - (1 - now).sqrt() * noise) / now.sqrt()).clamp(-3, 3)
        x = then.sqrt() * clean + (1 - then).sqrt() * noise
    return x


def training(case):
    model = case.init_weights(
        nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))
    )
    optimiser = torch.optim.AdamW(
        model.parameters(), lr=1e-2, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01
    )
    inputs, labels, losses = case.randn(256, 16), case.randint(0, 4, 256), []
    for step in range(60):
        batch = slice(step % 4 * 64, step % 4 * 64 + 64)
        loss = functional.cross_entropy(model(inputs[batch]).float(), labels[batch], label_smoothing=0.1)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimiser.step()
        losses.append(loss.item())
    return {"losses": losses, "weights": dict(model.named_parameters())}


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(40, 24), nn.Linear(12, 40)

    def forward(self, x):
        mean, log_variance = self.encode(x).chunk(2, -1)
        rebuilt = self.decode(mean + (0.5 * log_variance).exp() * torch.randn_like(mean))
        divergence = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum(-1).mean()
        return {"rebuilt": rebuilt, "loss": (rebuilt - x).square().mean() + 0.01 * divergence}


def autoencoder(case):
    """With torch's own initialisers and draws."""
    return baselinekit.capture(Autoencoder().to(case.dtype), case.randn(9, 40))


class StateSpace(nn.Module):
    def __init__(self):
        super().__init__()
        self.rate, self.size = nn.Parameter(torch.ones(16)), nn.Linear(16, 16)

    def forward(self, x):
        steps = functional.softplus(self.size(x)).float() * 0.05
        decays = (-steps * self.rate.float()).cumsum(1)
        return (decays.exp() * (steps * x * (-decays).exp()).cumsum(1)).to(x.dtype)


def state_space(case):
    return baselinekit.capture(case.init_weights(StateSpace()), case.randn(2, 100, 16))


def spectrogram(case):
    sound = case.randn(2, 4000).float()
    sound = sound[:, 1:] - 0.97 * sound[:, :-1]
    spectrum = torch.stft(sound, 128, 64, window=torch.hann_window(128), return_complex=True)
    features = (spectrum.abs().square() + 1e-3).log10()
    features = (features - features.mean()) / features.std()
    return baselinekit.capture(case.init_weights(nn.Conv1d(65, 8, 3)), features.to(case.dtype))


class Contrastive(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu", 1e-5, batch_first=True)

    def forward(self, x):
        pooled = self.encoder(x).mean(1)
        with torch.autocast("cpu", enabled=False):
            views = functional.normalize(pooled.float(), dim=-1).chunk(2)
            similarity = views[0] @ views[1].T / 0.07
        return {"similarity": similarity, "loss": functional.cross_entropy(similarity, torch.arange(8))}


def contrastive(case):
    """Under autocast, in its 16-bit variant."""
    model = case.init_weights(Contrastive()).float()
    with torch.autocast("cpu", torch.bfloat16, enabled=case.precision == "bfloat16"):
        return baselinekit.capture(model, case.randn(16, 10, 32).float())


@torch.no_grad()
def routing(case):
    """Tokens go to their best experts by a sigmoid gate, and each expert takes only so many."""
    x, gate, experts = case.randn(512, 32), case.randn(32, 8), case.randn(8, 32, 32) / 6
    affinity = (x.float() @ gate.float()) * 0.5 + 4
    best = affinity.argmax(-1)
    strength = affinity.sigmoid().gather(1, best[:, None]).to(x.dtype)
    place = functional.one_hot(best, 8).cumsum(0).gather(1, best[:, None])
    is_taken = place <= 70
    return torch.einsum("ti,tio->to", x, experts[best]) * strength * is_taken


@torch.no_grad()
def long_context(case):
    """Windowed attention far into a padded text, with a table of time steps and a bias by distance."""
    x, table, steps = case.randn(2, 96, 16), case.randn(1000, 16), case.randint(0, 990, (2, 96))
    positions = 3000 + torch.arange(96)
    x = x + table[steps] + (positions[:, None] * torch.logspace(0, -3, 16)).sin().to(x.dtype)
    distance = positions[:, None] - positions
    is_padding = positions >= torch.tensor([3096, 3075])[:, None, None]
    is_hidden = (distance < 0) | (distance > 24) | is_padding
    logits = (x @ x.mT).float() / 16 - 0.05 * distance
    return logits.masked_fill(is_hidden, -1e9).softmax(-1).to(x.dtype) @ x


@torch.no_grad()
def statistics(case):
    """Moments, a moving average and a histogram of readings that lie far from zero."""
    readings = case.randn(2000, 16).float() + 300
    spread = readings.var(0, correction=0)
    average = readings[0]
    for row in readings[1:200]:
        average = average + 0.01 * (row - average)
    bins = (readings - 296).mul(2).floor().clamp(0, 15).long()
    counts = torch.zeros(16).index_add(0, bins.flatten(), torch.ones(bins.numel()))
    is_outlier = (readings - 300).abs() > 2
    return {"spread": spread, "drift": average - 300, "shares": counts / 32000, "outliers": is_outlier.sum(0)}
