"""Well-known architectures with random weights, small or at full size, and their export to ONNX.

Each function takes `small`, and gives a module and its inputs by name.
"""

import copy
import warnings

import torch
import transformers
from torch import nn

_SMALL_TRANSFORMER = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}


def bert(small):
    config = transformers.BertConfig(**_SMALL_TRANSFORMER | {"vocab_size": 50} if small else {})
    return transformers.BertModel(config), tokens(config, *(2, 6) if small else (16, 128))


def gpt2(small):
    sizes = {"n_embd": 16, "n_head": 2, "n_layer": 1, "vocab_size": 50}
    sizes |= {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(use_cache=False, **sizes if small else {})
    return transformers.GPT2Model(config), tokens(config, *(2, 6) if small else (1, 128))


def vit(small):
    config = transformers.ViTConfig(**_SMALL_TRANSFORMER | {"image_size": 32} if small else {})
    return transformers.ViTModel(config), image(config.image_size)


def swin(small):
    sizes = {"image_size": 16, "embed_dim": 8, "window_size": 2}
    sizes |= {"depths": [2, 1], "num_heads": [2, 2]}
    # The dynamo exporter fails on Swin's default attention.
    config = transformers.SwinConfig(attn_implementation="eager", **sizes if small else {})
    return transformers.SwinModel(config), image(config.image_size)


def whisper(small):
    sizes = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2}
    sizes |= {"encoder_ffn_dim": 32, "num_mel_bins": 8, "max_source_positions": 10}
    config = transformers.WhisperConfig(**sizes if small else {})
    sound = torch.randn(1, config.num_mel_bins, 2 * config.max_source_positions)
    encoder = transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
    return encoder, {"input_features": sound}


def efficientnet(small):
    """B0."""
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    if small:
        sizes |= {"width_coefficient": 0.25, "hidden_dim": 320, "num_block_repeats": [1, 2]}
        sizes |= {"in_channels": [32, 16], "out_channels": [16, 24], "kernel_sizes": [3, 5]}
        sizes |= {"strides": [1, 2], "expand_ratios": [1, 6]}
    config = transformers.EfficientNetConfig(**sizes)
    return transformers.EfficientNetModel(config), image(32 if small else 224)


def mobilenet(small):
    """V2."""
    config = transformers.MobileNetV2Config(depth_multiplier=0.25 if small else 1.0)
    net = transformers.MobileNetV2Model(config)
    if small:  # Its config has no depth.
        net.layer = net.layer[:2]
        net.conv_1x1 = nn.Identity()
    return net, image(32 if small else 224)


def unet(small):
    return UNet(*(8, 1) if small else (32, 4)), image(16 if small else 128)


class UNet(nn.Module):
    """With group norm and bilinear upsampling."""

    def __init__(self, width, depth, given=3):
        super().__init__()
        self.down = _block(given, width)
        self.inner = UNet(2 * width, depth - 1, width) if depth else None
        self.up = _block(3 * width, width) if depth else None

    def forward(self, pixel_values):
        x = self.down(pixel_values)
        if self.inner is None:
            return x
        coarse = self.inner(nn.functional.max_pool2d(x, 2))
        fine = nn.functional.interpolate(coarse, scale_factor=2, mode="bilinear")
        return self.up(torch.cat([x, fine], 1))


def _block(given, width):
    first = nn.Conv2d(given, width, 3, padding=1), nn.GroupNorm(4, width), nn.SiLU()
    second = nn.Conv2d(width, width, 3, padding=1), nn.GroupNorm(4, width), nn.SiLU()
    return nn.Sequential(*first, *second)


ARCHITECTURES = [bert, gpt2, vit, swin, whisper, efficientnet, mobilenet, unet]


def tokens(config, batch, length):
    """Each sequence is shorter than the last, and padded to `length`."""
    lengths = torch.linspace(length, length // 2, batch)
    return {
        "input_ids": torch.randint(config.vocab_size, (batch, length)),
        "attention_mask": (torch.arange(length) < lengths[:, None]).long(),
    }


def image(size):
    return {"pixel_values": torch.randn(1, 3, size, size)}


class _FirstOutput(nn.Module):
    """Takes inputs in order and gives one tensor, which suits both exporters."""

    def __init__(self, net, names):
        super().__init__()
        self.net, self.names = net, names

    def forward(self, *inputs):
        result = self.net(**dict(zip(self.names, inputs, strict=True)))
        return result if isinstance(result, torch.Tensor) else result[0]


def built(architecture, small):
    """A module that is ready to export, its inputs as arrays by name, and PyTorch's result."""
    torch.manual_seed(0)
    net, inputs = architecture(small)
    module = _FirstOutput(net, list(inputs)).eval()
    with torch.no_grad():
        for weights in module.parameters():
            if weights.ndim == 1:  # These start as all 0 or all 1, which would hide a fault.
                weights += 0.1 * torch.randn_like(weights)
        for norm in (part for part in module.modules() if isinstance(part, nn.BatchNorm2d)):
            norm.weight.normal_(1, 0.1)
            norm.momentum = 1
            norm.train()
        module(*inputs.values())  # Batch norms learn their statistics, or the signal would fade.
        expected = module.eval()(*inputs.values()).numpy()
    return module, {name: x.numpy() for name, x in inputs.items()}, expected


def export(module, inputs, path, exporter):
    """`exporter` is "dynamo" or "script"."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            copy.deepcopy(module),  # Tracing leaves tensors in some of Swin's settings.
            tuple(map(torch.from_numpy, inputs.values())),
            path,
            input_names=list(inputs),
            dynamo=exporter == "dynamo",
            external_data=False,
            verbose=False,
        )
