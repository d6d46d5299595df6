"""The networks in PyTorch, written as a careful user would."""

from itertools import pairwise

import numpy as np
import torch
import torchvision
from torch import Tensor, nn

BGR_MEAN = (104.0, 117.0, 123.0)
# Written out again, so that a peer's process imports no JAX.
GOOGLENET_BLOCKS = {
    "3a": (192, 64, 96, 128, 16, 32, 32),
    "3b": (256, 128, 128, 192, 32, 96, 64),
    "4a": (480, 192, 96, 208, 16, 48, 64),
    "4b": (512, 160, 112, 224, 24, 64, 64),
    "4c": (512, 128, 128, 256, 24, 64, 64),
    "4d": (512, 112, 144, 288, 32, 64, 64),
    "4e": (528, 256, 160, 320, 32, 128, 128),
    "5a": (832, 256, 160, 320, 32, 128, 128),
    "5b": (832, 384, 192, 384, 48, 128, 128),
}


class ResponseNorm(nn.Module):
    """LRN as a 1x1 convolution: as fast here as shifted sums, and four times the stock layer."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        near = (torch.arange(channels)[:, None] - torch.arange(channels)).abs() <= 2
        self.register_buffer("window", (near * 2e-5)[..., None, None])

    def forward(self, x: Tensor) -> Tensor:
        root = torch.rsqrt(1 + nn.functional.conv2d(x * x, self.window))
        return (x * root * root.sqrt()).to(x.dtype)


class Branches(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], dim=1)


def conv(inputs: int, outputs: int, size: int = 1, norm: bool = False, **options: int) -> nn.Module:
    options = {"padding": size // 2} | options
    layer = nn.Conv2d(inputs, outputs, size, bias=not norm, **options)
    return nn.Sequential(layer, *[nn.BatchNorm2d(outputs)] * norm, nn.ReLU(inplace=True))


def halve() -> nn.Module:
    return nn.MaxPool2d(3, 2, ceil_mode=True)


def average() -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def googlenet(weights_file: str | None = None) -> nn.Sequential:
    """Caffe's, one entry per stage, with the weights of an ONNX file."""
    stem = [conv(3, 64, 7, stride=2), halve(), ResponseNorm(64), conv(64, 64), conv(64, 192, 3)]
    stages = [nn.Sequential(*stem, ResponseNorm(192), halve())]
    names = ["conv1/7x7_s2", "conv2/3x3_reduce", "conv2/3x3"]
    for name, (inputs, one, reduce3, three, reduce5, five, pooled) in GOOGLENET_BLOCKS.items():
        branches = [
            conv(inputs, one),
            nn.Sequential(conv(inputs, reduce3), conv(reduce3, three, 3)),
            nn.Sequential(conv(inputs, reduce5), conv(reduce5, five, 5)),
            nn.Sequential(nn.MaxPool2d(3, 1, 1), conv(inputs, pooled)),
        ]
        ending = {"3b": halve, "4e": halve, "5b": average}.get(name, nn.Identity)
        stages.append(nn.Sequential(Branches(branches), ending()))
        parts = ("1x1", "3x3_reduce", "3x3", "5x5_reduce", "5x5", "pool_proj")
        names += [f"inception_{name}/{part}" for part in parts]
    network = nn.Sequential(*stages, nn.Sequential(nn.Dropout(0.4), nn.Linear(1024, 2)))
    if weights_file:
        import onnx

        stored = {
            t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(weights_file).graph.initializer
        }
        layers = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
        for layer, name in zip(layers, names, strict=True):
            layer.weight.data = torch.from_numpy(np.array(stored[f"{name}_w_0"]))
            layer.bias.data = torch.from_numpy(np.array(stored[f"{name}_b_0"]))
    return network


def _inception_bn() -> nn.Module:
    from mammojax.models.architectures.inception_bn import BLOCKS

    layers = [conv(3, 64, 7, True, stride=2), halve(), conv(64, 64, 1, True)]
    layers, inputs = [*layers, conv(64, 192, 3, True), halve()], 192
    for name, (one, reduce3, three, reduce2, double, pooled) in BLOCKS.items():
        stride = 1 if one else 2
        single = [conv(inputs, reduce3, 1, True), conv(reduce3, three, 3, True, stride=stride)]
        twice = [conv(inputs, reduce2, 1, True), conv(reduce2, double, 3, True)]
        twice.append(conv(double, double, 3, True, stride=stride))
        pool = nn.MaxPool2d(3, 1, 1) if name == "5b" else nn.AvgPool2d(3, 1, 1)
        branches = [nn.Sequential(*single), nn.Sequential(*twice)]
        if one:
            branches += [
                conv(inputs, one, 1, True),
                nn.Sequential(pool, conv(inputs, pooled, 1, True)),
            ]
        # Padded, the pool is as large as the convolutions on any side.
        halving = nn.MaxPool2d(3, 2, 1)
        layers.append(Branches(branches if one else [*branches, halving]))
        inputs = one + three + double + (pooled or inputs)
    return nn.Sequential(*layers, average(), nn.Linear(inputs, 2))


def _dense_head(inputs: int) -> nn.Module:
    pairs = pairwise((inputs, 4096, 4096))
    hidden = [
        nn.Sequential(nn.Linear(*pair), nn.ReLU(inplace=True), nn.Dropout()) for pair in pairs
    ]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(4096, 2))


class _Transformer(nn.Module):
    """DINOv2-small, or else the ViT of a repository."""

    def __init__(self, repository: str = "") -> None:
        from transformers import Dinov2Config, Dinov2Model, ViTConfig, ViTModel

        super().__init__()
        if repository:
            self.trunk = ViTModel(ViTConfig.from_pretrained(repository), add_pooling_layer=False)
        else:
            config = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
            self.trunk = Dinov2Model(config)
        self.options = {"interpolate_pos_encoding": True} if repository else {}
        self.head = nn.Linear(self.trunk.config.hidden_size, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.trunk(x, **self.options).last_hidden_state[:, 0])


def network(name: str, size: int) -> nn.Module:
    """The counterpart of `model.name` with `model.dense=replace`, on random weights."""
    own = {"googlenet": googlenet, "inception_bn": _inception_bn, "dinov2_small": _Transformer}
    if name in own:
        return own[name]()
    if name.startswith("timm/"):
        import timm

        return timm.create_model(name.removeprefix("timm/"), num_classes=2)
    if "/" in name:
        return _Transformer(name)
    if name == "googlenet_bn":
        return torchvision.models.googlenet(num_classes=2, aux_logits=False, init_weights=False)
    if name.startswith("resnet"):
        return torchvision.models.get_model(name, num_classes=2)
    if name == "alexnet":
        trunk = nn.Sequential(
            *(conv(3, 96, 11, stride=4, padding=0), ResponseNorm(96), halve()),
            *(conv(96, 256, 5, groups=2), ResponseNorm(256), halve()),
            *(conv(256, 384, 3), conv(384, 384, 3, groups=2), conv(384, 256, 3, groups=2), halve()),
        )
    else:
        trunk = torchvision.models.get_model(name.removesuffix("_tv")).features
    return nn.Sequential(trunk, _dense_head(trunk(torch.zeros(1, 3, size, size)).numel()))
