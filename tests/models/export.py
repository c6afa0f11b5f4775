"""Exports published models to ONNX. Needs torch, timm, transformers, onnx and onnxscript."""

import argparse
from pathlib import Path

import torch

# What each text or image transformer is, where that is not its architecture's default size.
CONFIGS = {
    "all-MiniLM-L6-v2": {
        "model_type": "bert",
        "hidden_size": 384,
        "intermediate_size": 1536,
        "num_hidden_layers": 6,
    }
}


class LastHiddenState(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, first, second=None):
        inputs = dict(zip(self.names, (first, second), strict=False))
        return self.model(**inputs).last_hidden_state


def create(name, pretrained, dtype):
    # Each library takes seconds to import.
    images = {"pixel_values": (torch.randn(2, 3, 224, 224, dtype=dtype), {0: "batch"})}
    if name.startswith("timm/"):
        import timm

        return timm.create_model(name.removeprefix("timm/"), pretrained=pretrained), images
    import transformers

    if pretrained:
        model = transformers.AutoModel.from_pretrained(name)
    else:
        stem = name.split("/")[-1]
        config = CONFIGS.get(stem, {"model_type": stem.split("-")[0]})
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**config))
    mask = torch.arange(9) < torch.tensor([[9], [6]])
    free = {0: "batch", 1: "sequence"}
    text = {"input_ids": (torch.randint(1000, (2, 9)), free), "attention_mask": (mask.long(), free)}
    inputs = images if model.main_input_name == "pixel_values" else text
    return LastHiddenState(model, list(inputs)), inputs


def load(name, pretrained, half=False):
    """The module, and its example inputs with their free axes, by name.

    Random weights are the same in every process.
    """
    torch.manual_seed(0)
    dtype = torch.float16 if half else torch.float32
    model, inputs = create(name, pretrained, dtype)
    for layer in model.modules():  # These may start at zero, which would hide whole branches.
        if not pretrained and isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
            torch.nn.init.normal_(layer.bias, std=0.1)
    return model.to(dtype).eval(), inputs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="on the Hugging Face hub, such as timm/resnet50.a1_in1k")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--exporter", choices=["dynamo", "legacy"], default="dynamo")
    parser.add_argument("--random-weights", action="store_true", help="and download nothing")
    parser.add_argument("--half", action="store_true", help="with weights and values in F16")
    args = parser.parse_args()

    model, inputs = load(args.name, not args.random_weights, args.half)
    examples, axes = zip(*inputs.values(), strict=True)
    if args.exporter == "dynamo":
        shapes = tuple(dict.fromkeys(free, torch.export.Dim.DYNAMIC) for free in axes)
        options = {"dynamo": True, "dynamic_shapes": shapes, "verbose": False}
    else:
        free = dict(zip(inputs, axes, strict=True)) | {"y": axes[0]}
        options = {"dynamo": False, "dynamic_axes": free, "opset_version": 14}
    stem = args.name.split("/")[-1].split(".")[0] + ("-f16" if args.half else "")
    args.folder.mkdir(parents=True, exist_ok=True)
    file = args.folder / f"{stem}-{args.exporter}.onnx"
    with torch.no_grad():
        torch.onnx.export(
            model, examples, file, input_names=list(inputs), output_names=["y"], **options
        )


if __name__ == "__main__":
    main()
