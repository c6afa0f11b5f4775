"""Exports published models to ONNX. Needs torch, timm, transformers, onnx and onnxscript."""

import argparse
from pathlib import Path

import timm
import torch
import transformers


class LastHiddenState(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, first, second=None):
        inputs = dict(zip(self.names, (first, second), strict=False))
        return self.model(**inputs).last_hidden_state


def load(name, pretrained):
    """The module, and its example inputs with their free axes, by name."""
    images = {"pixel_values": (torch.randn(2, 3, 224, 224), {0: "batch"})}
    if name.startswith("timm/"):
        return timm.create_model(name.removeprefix("timm/"), pretrained=pretrained), images
    if pretrained:
        model = transformers.AutoModel.from_pretrained(name)
    else:  # The architecture's default size, which is its base model's.
        kind = name.split("/")[-1].split("-")[0]
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind))
    mask = torch.arange(9) < torch.tensor([[9], [6]])
    free = {0: "batch", 1: "sequence"}
    text = {"input_ids": (torch.randint(1000, (2, 9)), free), "attention_mask": (mask.long(), free)}
    inputs = images if model.main_input_name == "pixel_values" else text
    return LastHiddenState(model, list(inputs)), inputs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="on the Hugging Face hub, such as timm/resnet50.a1_in1k")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--exporter", choices=["dynamo", "legacy"], default="dynamo")
    parser.add_argument("--random-weights", action="store_true", help="and download nothing")
    args = parser.parse_args()

    model, inputs = load(args.name, not args.random_weights)
    for layer in model.modules():  # These may start at zero, which would hide whole branches.
        if args.random_weights and isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
            torch.nn.init.normal_(layer.bias, std=0.1)
    examples, axes = zip(*inputs.values(), strict=True)
    if args.exporter == "dynamo":
        shapes = tuple(dict.fromkeys(free, torch.export.Dim.DYNAMIC) for free in axes)
        options = {"dynamo": True, "dynamic_shapes": shapes, "verbose": False}
    else:
        free = dict(zip(inputs, axes, strict=True)) | {"y": axes[0]}
        options = {"dynamo": False, "dynamic_axes": free, "opset_version": 14}
    file = args.folder / f"{args.name.split('/')[-1].split('.')[0]}-{args.exporter}.onnx"
    with torch.no_grad():
        torch.onnx.export(
            model.eval(), examples, file, input_names=list(inputs), output_names=["y"], **options
        )


if __name__ == "__main__":
    main()
