"""A small language model with a key-value cache, and the ways in which people run one."""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, WORDS = 16, 2, 40
PROMPT = torch.tensor([[7, 21, 3, 7, 30, 12, 12]])
OTHER = torch.tensor([[9, 7, 21, 5, 30, 7, 2, 18, 33, 12]])


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rates", 0.5 ** torch.arange(WIDTH // HEADS // 2))

    def forward(self, x, positions):
        return (positions[:, None, :, None] * self.rates).to(x.dtype)


def _turned(x, angles):
    a, b = x.chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.softmax, self.masks = nn.Softmax(-1), True

    def project(self, x):
        return self.q(x), self.k(x), self.v(x)

    def forward(self, x, mask, angles, cache):
        q, k, v = (each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in self.project(x))
        if angles is not None:
            q, k = _turned(q, angles), _turned(k, angles)
        if self in cache.held:
            k, v = (torch.cat(pair, 2) for pair in zip(cache.held[self], (k, v), strict=True))
        cache.held[self] = k, v
        scores = q @ k.mT * 0.35
        if self.masks:
            scores = scores.masked_fill(~mask, torch.finfo(scores.dtype).min)
        return self.out((self.softmax(scores) @ v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.attention, self.norm = (
            nn.LayerNorm(WIDTH),
            Attention(),
            nn.LayerNorm(WIDTH),
        )
        self.up, self.act, self.down = nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, *context):
        x = x + self.attention(self.before(x), *context)
        # Batch and time share one axis here, as they do in some real models.
        return x + self.down(self.act(self.up(self.norm(x).flatten(0, 1)))).view_as(x)


class Cache:
    def __init__(self):
        self.held, self.is_real = {}, None


class Decoder(nn.Module):
    def __init__(self, rotary=False, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.words, self.is_rotary, self.offset = nn.Embedding(WORDS, WIDTH), rotary, 0
        self.places = Rotary() if rotary else nn.Embedding(32, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.head = nn.Linear(WIDTH, WORDS)
        self.eval().requires_grad_(False)

    def forward(self, tokens, cache=None, counts_padding=False):
        """Token 0 is padding."""
        cache, n = cache or Cache(), tokens.shape[1]
        is_new = cache.is_real is None
        real = cache.is_real = tokens != 0 if is_new else torch.cat([cache.is_real, tokens > -1], 1)
        positions = ((real | counts_padding).cumsum(1) - 1).clamp(min=0)[:, -n:]
        positions = positions + self.offset * (
            torch.arange(real.shape[1])[-n:] >= real.shape[1] - 1
        )
        mask = torch.ones(real.shape[1], real.shape[1]).tril().bool()[-n:] & real[:, None, None]
        x = self.words(tokens)
        angles = self.places(x, positions) if self.is_rotary else None
        x = x if self.is_rotary else x + self.places(positions)
        for block in self.blocks:
            x = block(x, mask, angles, cache)
        return self.head(x)


def plain(model, tokens):
    return model(tokens)[0, -1]


def cached(model, tokens):
    model(tokens[:, :-1], cache := Cache())
    return model(tokens[:, -1:], cache)[0, -1]


def token_by_token(model, tokens):
    cache = Cache()
    return [model(token, cache) for token in tokens.split(1, 1)][-1][0, -1]


def _beside_another(tokens):
    return torch.cat([OTHER, F.pad(tokens, (OTHER.shape[1] - tokens.shape[1], 0))])


def padded(model, tokens):
    return model(_beside_another(tokens))[1, -1]


def padded_on_the_right(model, tokens):
    return model(F.pad(tokens, (0, 2)))[0, -3]


def padded_and_cached(model, tokens):
    batch = _beside_another(tokens)
    model(batch[:, :-1], cache := Cache())
    return model(batch[:, -1:], cache)[1, -1]


def generated(model, tokens, count=12, caches=True):
    cache, new = Cache(), tokens
    for _ in range(count):
        new = (model(new, cache) if caches else model(tokens))[:, -1].argmax(-1, keepdim=True)
        tokens = torch.cat([tokens, new], 1)
    return tokens
