"""Highway networks as other people write them. Each layer states its own T, to compare with."""

import copy
import warnings

import numpy as np
import torch
from torch import nn

from highwaynet.export import export

WIDTH, FEATURES, CLASSES = 6, 5, 3
OVERFLOWING = [3.4e38, 3.4e38, -3.4e38, 3.4e38, -3.4e38, 3.4e38]

BLENDS = {
    "paper": lambda h, t, x: h * t + x * (1 - t),
    "swapped operands": lambda h, t, x: (1.0 - t) * x + t * h,
    "difference": lambda h, t, x: x + t * (h - x),
    "difference from h": lambda h, t, x: h - (t - 1) * (x - h),
    "expanded": lambda h, t, x: t * h + x - t * x,
    "lerp": lambda h, t, x: torch.lerp(x, h, t),
    "addcmul": lambda h, t, x: torch.addcmul(x, t, h - x),
    "ones_like": lambda h, t, x: h * t + x * (torch.ones_like(t) - t),
    "negated": lambda h, t, x: h * t + x * (-t + 1),
    "in place": lambda h, t, x: (h * t).add_((1 - t).mul_(x)),
    "moves between": lambda h, t, x: (
        h.float() * t.reshape(-1, 1).view_as(x) + x.clone() * (1 - t.contiguous())
    ),
}


class Layer(nn.Module):
    """`self.seen(t)` records T as [rows, units], when a test asks for it."""

    record = None

    def __init__(self, width=WIDTH, blend="paper", activation=torch.relu):
        super().__init__()
        self.a, self.b = nn.Linear(width, width), nn.Linear(width, width)
        self.blend, self.activation = blend, activation

    def seen(self, t, positions=()):
        if self.record is not None:
            self.record.append(t.mean(positions) if positions else t)
        return t

    def forward(self, x):
        t = self.seen(torch.sigmoid(self.b(x)), tuple(range(1, x.dim() - 1)))
        return BLENDS[self.blend](self.activation(self.a(x)), t, x)


class CarryPolarity(Layer):
    """One map to twice the width, whose sigmoid is the carry gate."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(WIDTH, 2 * WIDTH), None

    def forward(self, x):
        h, g = self.a(x).chunk(2, dim=-1)
        g = torch.sigmoid(g)
        self.seen(1 - g)
        return g * x + (1 - g) * h.relu()


class Mirrored(Layer):
    def forward(self, x):
        z = self.b(x)
        return torch.sigmoid(-z) * x + self.seen(torch.sigmoid(z)) * self.a(x).tanh()


class GateComputedTwice(Layer):
    def forward(self, x):
        return self.seen(self.b(x).sigmoid()) * self.a(x).relu_() + (1 - self.b(x).sigmoid_()) * x


class IndependentCarry(Layer):
    def __init__(self):
        super().__init__()
        self.transform_gate = nn.Linear(WIDTH, WIDTH)  # Misnamed on purpose.

    def forward(self, x):
        carried = self.transform_gate(x).sigmoid() * x
        return carried + self.a(x).relu() * self.seen(self.b(x).sigmoid())


class Conv1d(Layer):
    """One convolution to twice the channels, and no activation on H."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv1d(WIDTH, 2 * WIDTH, 3, padding=1), None

    def forward(self, x):
        h, z = self.a(x).split(WIDTH, dim=1)
        t = self.seen(z.sigmoid(), (2,))
        return t * h + (1 - t) * x


class Conv2d(Layer):
    def __init__(self, width=WIDTH):
        super().__init__()
        self.a = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(inplace=True)
        )
        self.b = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width))

    def forward(self, x):
        t = self.seen(self.b(x).sigmoid(), (2, 3))
        return self.a(x) * t + x * (1 - t)


class TimeMajor(Layer):
    def forward(self, x):
        x = x.transpose(0, 1)
        t = self.seen(self.b(x).sigmoid(), (0,))
        return (t * self.a(x).relu() + (1 - t) * x).transpose(0, 1)


class TimeDistributed(Layer):
    def forward(self, x):
        flat = x.reshape(-1, WIDTH)
        t = self.b(flat).sigmoid()
        self.seen(t.view_as(x), (1,))
        return (t * self.a(flat).relu() + (1 - t) * flat).view_as(x)


class Apply(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def square():
    return nn.Linear(WIDTH, WIDTH)


def look_alikes():
    return [
        Apply(lambda x, f: (z := f(x)) * z.sigmoid(), square()),
        Apply(lambda x, f, g: x + f(x) * g(x).sigmoid(), square(), square()),
        Apply(lambda x, f, g: f(x) * g(x).sigmoid(), square(), square()),
        Apply(
            lambda x, f, g, k: (t := k(x).sigmoid()) * f(x) + (1 - t) * g(x),
            square(),
            square(),
            square(),
        ),
        Apply(
            lambda x, f, g: (t := g(x).sigmoid()) * f(x) + (1 - t) * x,
            square(),
            nn.Linear(WIDTH, 1),
        ),
    ]


def dense(*body, classes=CLASSES, end=()):
    return nn.Sequential(
        nn.Linear(FEATURES, WIDTH), nn.ReLU(), *body, nn.Linear(WIDTH, classes), *end
    )


def pooled(*body):
    return nn.Sequential(
        *body, Apply(lambda x: x.view(x.size(0), WIDTH, -1).mean(2)), nn.Linear(WIDTH, CLASSES)
    )


def over_time(*layers):
    return nn.Sequential(
        nn.Linear(FEATURES, WIDTH), *layers, Apply(lambda x: x.mean(1)), nn.Linear(WIDTH, CLASSES)
    )


# name: (how to build it, the shape of a row). Sequences and images are as long as they are wide,
# so that the shape cannot tell which axis holds the units.
ZOO = {
    "every blend": (lambda: dense(*(Layer(blend=blend) for blend in BLENDS)), (FEATURES,)),
    "every polarity": (
        lambda: dense(
            CarryPolarity(),
            Mirrored(),
            GateComputedTwice(),
            IndependentCarry(),
            end=[nn.LogSoftmax(1)],
        ),
        (FEATURES,),
    ),
    "shared weights": (lambda: dense(*[Layer()] * 3, end=[nn.Softmax(1)]), (FEATURES,)),
    "mixed widths": (
        lambda: dense(
            Layer(),
            nn.Linear(WIDTH, 9),
            nn.Dropout(),
            Layer(9),
            Layer(9),
            nn.Linear(9, WIDTH),
            Layer(),
        ),
        (FEATURES,),
    ),
    "sigmoid as H": (
        lambda: dense(
            Layer(activation=torch.sigmoid), Layer(blend="difference", activation=nn.SiLU())
        ),
        (FEATURES,),
    ),
    "look-alikes": (
        lambda: dense(Layer(), *look_alikes(), nn.GLU(), nn.Linear(3, WIDTH), Layer()),
        (FEATURES,),
    ),
    "no stem, one logit": (
        lambda: nn.Sequential(Layer(), nn.Linear(WIDTH, 1), nn.Flatten(0)),
        (WIDTH,),
    ),
    "one sigmoid output": (lambda: dense(Layer(), classes=1, end=[nn.Sigmoid()]), (FEATURES,)),
    "conv1d": (lambda: pooled(nn.Conv1d(2, WIDTH, 1), Conv1d(), Conv1d()), (2, WIDTH)),
    "conv2d": (
        lambda: pooled(nn.Conv2d(1, WIDTH, 3), Conv2d(), nn.MaxPool2d(2), Conv2d()),
        (1, WIDTH + 2, WIDTH + 2),
    ),
    "sequence": (
        lambda: over_time(Layer(), TimeMajor(), TimeDistributed(), Layer()),
        (WIDTH, FEATURES),
    ),
}


def seeded(build, seed=0):
    """In eval mode, with BatchNorm statistics that are not the identity."""
    torch.manual_seed(seed)
    module = build()
    for part in module.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.running_mean.normal_(0, 0.3)
            part.running_var.uniform_(0.5, 2)
    return module.eval()


def rows_for(shape, count=40, seed=0):
    return np.random.default_rng(seed).normal(0, 2, (count, *shape)).astype(np.float32)


def truth(module, rows):
    """The module's output and each layer's T, in float64."""
    exact, gates = copy.deepcopy(module).double(), []
    for part in exact.modules():
        if isinstance(part, Layer):
            part.record = gates
            part.blend = "paper"
    with torch.no_grad():
        output = exact(torch.tensor(rows, dtype=torch.float64))
    return output.numpy(), [gate.numpy() for gate in gates]


def save_with_old_exporter(module, shape, path, *, dynamic=True, opset=17, dtype=torch.float32):
    """PyTorch's TorchScript exporter, which shares no code with the one that highwaynet uses."""
    axes = {"x": {0: "n"}} if dynamic else None
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(2, *shape, dtype=dtype),)
        torch.onnx.export(
            module,
            example,
            path,
            input_names=["x"],
            dynamic_axes=axes,
            opset_version=opset,
            dynamo=False,
        )
    return path


def export_as(source_kind, module, shape, folder):
    """Exports the "module" itself, or a "file" of it from the old exporter."""
    source = module
    if source_kind == "file":
        source = save_with_old_exporter(module, shape, folder / "theirs.onnx")
    return export(source, out=folder / "model", data=rows_for(shape))
