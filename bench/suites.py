"""The classes of cases for each kind of device, and the speed that each class aims for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod

from cases import (
    FIXED_POINT,
    FLOATS,
    INTEGERS,
    QUANTIZED,
    TYPES,
    Case,
    Node,
    Shape,
    conv,
    copy,
    depthwise,
    elementwise,
    gemm,
    layer_norm,
    locally_connected,
    matmul,
    model,
    reduce,
    spell,
    unary,
)
from shapes import (
    Fresh,
    encoder,
    encoder_flops,
    fresh,
    large_rows,
    resnet50_layers,
    transformer_gemms,
)

# Our speed over a yardstick's: a peer, COPY or TWIN. A case may meet any one of several.
Target = dict[str, float]
COPY = "copy"  # Moving the case's bytes at the rate of the run's fastest copy.
TWIN = "our F16"
LIMITS = "limits"

resnet50 = partial(model, "timm/resnet50", flops=8.18e9)
bert = partial(encoder, "google-bert/bert-base-uncased", 12, 768)
minilm = partial(encoder, "sentence-transformers/all-MiniLM-L6-v2", 6, 384)
STREAM_BYTES = 128 << 20


@dataclass
class Suite:
    name: str
    title: str
    cases: list[Case]
    targets: list[Target] = field(default_factory=list)
    others: tuple[str, ...] = ()  # Peers that no target names.
    main_loop: str = ""
    served: bool = False  # Timed through gRPC.
    error_limit: float = 0  # On our error against float64, over that of cuBLAS or cuDNN.
    skipped: tuple[str, ...] = ()  # Peers.

    @property
    def peers(self) -> list[str]:
        named = [name for target in self.targets for name in target if name not in (COPY, TWIN)]
        return [name for name in (*named, *self.others) if name not in self.skipped]


def shared(cases: Iterable[Case], *draws: str) -> list[Case]:
    return [replace(case, draws=draws or ("normal",)) for case in cases]


def f32_products(draw: Fresh, side: int, batch: int) -> list[Case]:
    """Without epilogues, which CLBlast lacks."""
    layers = dict.fromkeys(layer for layer, _ in resnet50_layers(batch))
    return [
        *(gemm("F32", each, each, each) for each in (side, side // 2)),
        gemm("F32", 1021, 783, 681),
        *(gemm("F32", *sizes, weights=True) for sizes in transformer_gemms(128 * batch, 768)),
        *(conv("F32", *layer, then="") for layer in layers),
        *fresh(*(gemm("F32", *sizes) for sizes in draw.gemms(side))),
        *fresh(*(conv("F32", *layer, then="") for layer in draw.layers(batch))),
    ]


def large_gemms(dtype: str, draw: Fresh) -> list[Case]:
    fixed = ((4096, 4096, 4096), (2048, 2048, 2048), (8192, 2048, 4096))
    return [*(gemm(dtype, *sizes) for sizes in fixed), *fresh(gemm(dtype, *draw.large_gemm()))]


def f16_gemms(draw: Fresh) -> list[Case]:
    blocks = [*transformer_gemms(4096, 768), *transformer_gemms(2048, 4096)]
    return [
        gemm("F16", 8192, 8192, 8192),
        *large_gemms("F16", draw),
        *(gemm("F16", *sizes, weights=True) for sizes in blocks),
        *fresh(*(gemm("F16", *sizes) for sizes in draw.gemms(4096))),
    ]


def f16_convs(draw: Fresh) -> list[Case]:
    return [
        *(conv("F16", *layer, then) for layer, then in resnet50_layers(32)),
        *fresh(*(conv("F16", *layer) for layer in draw.layers(32))),
    ]


def eight_bit_products(draw: Fresh) -> Iterator[Case]:
    gemms, layers = draw.gemms(4096), draw.layers(32)

    def products(dtype: str) -> list[Case]:
        fixed = [(4096, 4096, 4096), (8192, 8192, 8192), *transformer_gemms(4096, 768)]
        resnet = dict.fromkeys(layer for layer, _ in resnet50_layers(32))
        return [
            *(gemm(dtype, *sizes, weights=True) for sizes in fixed),
            *(conv(dtype, *layer) for layer in resnet),
            *fresh(*(gemm(dtype, *sizes, weights=True) for sizes in gemms)),
            *fresh(*(conv(dtype, *layer) for layer in layers)),
        ]

    for dtype in QUANTIZED:
        for case, twin in zip(products(dtype), products("F16"), strict=True):
            yield replace(case, twin=twin)


def streams(draw: Fresh) -> Iterator[Case]:
    for dtype in (*FLOATS, *INTEGERS, *QUANTIZED):
        count = STREAM_BYTES // TYPES[dtype][1]
        shape = (8192, count // 8192)
        total = "MEAN" if dtype in QUANTIZED else "SUM"
        yield elementwise(dtype, shape, ("add", shape))
        yield reduce(dtype, shape, total, [1])
        yield reduce(dtype, shape, total, [0])
        if dtype not in FLOATS:
            yield reduce(dtype, shape, "MAX", [1])
            continue
        yield elementwise(dtype, shape, ("add", shape), ("add", shape))
        yield elementwise(dtype, shape, ("mul", shape[1:]), ("sub", (8192, 1)), "tanh")
        yield reduce(dtype, shape, "MAX", [0, 1])
        yield reduce(dtype, shape, "ARGMAX", [1])
        yield reduce(dtype, (256, 196, count // (256 * 196) // 8 * 8), "MEAN", [1])
        yield unary(dtype, shape, "softmax")
        yield unary(dtype, (count // 128, 128), "softmax")
        yield unary(dtype, shape, "softmax", axis=0)
        yield layer_norm(dtype, (count // 768, 768))
        yield layer_norm(dtype, (count // 4096, 4096))
        odd, skinny, deep = draw.matrices(count)
        yield from fresh(
            elementwise(dtype, odd, ("mul", odd[1:]), "relu"),
            unary(dtype, odd, "softmax"),
            layer_norm(dtype, odd),
            *(reduce(dtype, each, "SUM", [axis]) for each in (skinny, deep) for axis in (0, 1)),
        )


def thin_products(draw: Fresh) -> Iterator[Case]:
    for dtype, scale in (("F32", 1), ("F16", 2)):
        yield locally_connected(dtype, 1, 32 + 32 * scale, 28)
        yield locally_connected(dtype, 4, 32 + 32 * scale, 28)
        yield gemm(dtype, 1, 8192 * scale, 4096)
        yield gemm(dtype, 1, 8192 * scale, 4096, weights=True)
        yield gemm(dtype, 1, 2048 * scale, 16384, weights=True)
        yield depthwise(dtype, (32 * scale, 56, 56, 144), 3)
        yield depthwise(dtype, (32 * scale, 112, 112, 96), 3, stride=2)
        yield depthwise(dtype, (96 * scale, 28, 28, 240), 5)
        k, side, channels = draw.odd(2000, 9000), draw.odd(15, 75), draw.size(40, 400, 8)
        count = STREAM_BYTES // TYPES[dtype][1]
        yield from fresh(
            gemm(dtype, 1, count // k | 1, k),
            depthwise(dtype, (count // (2 * side * side * channels) + 1, side, side, channels), 3),
        )


def other_products(draw: Fresh, side: int, batch: int) -> Iterator[Case]:
    for dtype in (*FLOATS, *QUANTIZED, *FIXED_POINT):
        yield gemm(dtype, 64, 64, 64)
        yield gemm(dtype, 1024, 1024, 1024)
    for dtype in FLOATS:
        yield from fresh(gemm(dtype, *draw.tiny_gemm()))
        yield gemm(dtype, 1, 2 * side, side)
        yield matmul(dtype, 12 * batch, 128, 128, 64)
        yield conv(dtype, (batch, 56, 56, 64), 64, 3, nchw=True)
        yield conv(dtype, (1, side // 5, side // 5, 3), 3, 9)
        yield locally_connected(dtype, 1, 8, 8)
        yield locally_connected(dtype, batch, 64, 28)
    for dtype in (*FLOATS, *QUANTIZED):
        yield conv(dtype, (1, 8, 8, 16), 16, 3)
        yield conv(dtype, (batch, 56, 56, 64), 64, 3)
        yield depthwise(dtype, (batch, 56, 56, 144), 3)


def other_streams(shape: Shape) -> Iterator[Case]:
    side = min(64, shape[0] // 4)
    image = (max(1, prod(shape) // (side * side * 64)), side, side, 64)
    for dtype in FLOATS:
        yield elementwise(dtype, shape, ("add", shape))
        yield reduce(dtype, shape, "SUM", [0])
        yield unary(dtype, shape, "softmax")
        yield unary(dtype, shape, "transpose")
        yield unary(dtype, image, "pool2d", 1 / 4, size=[3, 3], stride=[2, 2], pad=[1] * 4)
    for op in ("SUM", "PROD", "MEAN", "MIN", "SUM_SQUARE", "ARGMIN"):
        yield reduce("F32", shape, op, [1])
    yield unary("F32", shape, "sigmoid")
    yield unary("F32", shape, "clamp", min=0, max=0.5)
    yield unary("F32", shape, "cast", 1 / 2, to="F16")
    flatten = [Node("reshape", (), {"shape": [-1]}), Node("relu")]
    yield Case(f"reshape+relu {spell(*shape)}", "F32", {"x": shape}, flatten, written=prod(shape))
    quarter = (image[0], side // 2, side // 2, 64)
    for mode in ("NEAREST", "BILINEAR"):
        yield unary("F32", quarter, "resize", 4, size=[side, side], mode=mode)


def others(draw: Fresh, side: int, batch: int, peers: tuple[str, ...]) -> Suite:
    large = (2 * side, 4096)
    cases = [*other_products(draw, side, batch), *other_streams((32, 64)), *other_streams(large)]
    return Suite("others", "Other operators, and tiny shapes", cases, others=peers)


def gpu_suites(seed: int) -> list[Suite]:
    def models(dtype: str, batch: int) -> list[Case]:
        return [resnet50(dtype, batch), bert(dtype, batch)]

    f32 = [case for case in f32_products(Fresh(seed, "f32"), 4096, 32) if case.flops > 1e9]
    peaks = [gemm(dtype, 4096, 4096, 4096, True) for dtype in (*FLOATS, "QASYMM8_SIGNED")]
    return [
        Suite(LIMITS, "Limits", [copy((16384, 8192)), *peaks], others=("cuBLAS", "PyTorch")),
        Suite(
            "f32",
            "F32 GEMM and conv",
            shared(f32, "normal", "uniform"),
            [{"cuBLAS/cuDNN": 2}, {"CLBlast": 3}],
            error_limit=3,
        ),
        Suite("f16-gemm", "F16 GEMM", f16_gemms(Fresh(seed, "f16-gemm")), [{"cuBLAS": 0.95}]),
        Suite(
            "f16-conv",
            "F16 conv, bias and ReLU",
            f16_convs(Fresh(seed, "f16-conv")),
            [{"PyTorch": 2}, {"torch.compile": 1}],
            others=("cuDNN fused",),
        ),
        Suite(
            "large-rows",
            "Large conformance rows",
            [*large_rows("F32"), *large_rows("F16")],
            [{"cuBLAS/cuDNN": 2}],
        ),
        Suite(
            "streams",
            "Elementwise, reductions, norms",
            list(streams(Fresh(seed, "streams"))),
            [{COPY: 0.9}],
            others=("PyTorch",),
        ),
        Suite(
            "thin",
            "Local, one-row and depthwise",
            list(thin_products(Fresh(seed, "thin"))),
            [{COPY: 0.8}],
            others=("cuBLAS", "PyTorch"),
        ),
        Suite(
            "8-bit",
            "8-bit GEMM and conv",
            list(eight_bit_products(Fresh(seed, "8-bit"))),
            [{TWIN: 1.5}],
        ),
        Suite("models-f32", "F32 models, batch 32", models("F32", 32), [{"PyTorch": 2}]),
        Suite("models-f16", "F16 models, batch 32", models("F16", 32), [{"torch.compile": 1.25}]),
        Suite("models-f16-1", "F16 models, batch 1", models("F16", 1), [{"torch.compile": 1}]),
        Suite(
            "ampere",
            "F16 GEMM, mma.sync loop",
            large_gemms("F16", Fresh(seed, "ampere")),
            [{"cuBLAS": 0.55}],
            main_loop="ampere",
        ),
        Suite(
            "portable",
            "F32 GEMM, portable loop",
            shared(large_gemms("F32", Fresh(seed, "portable"))),
            [{"CLBlast": 1.2}],
            main_loop="portable",
        ),
        others(Fresh(seed, "others"), 4096, 32, ("cuBLAS", "PyTorch")),
    ]


def integer_work(draw: Fresh) -> Iterator[Case]:
    shape, (odd, *_) = (4096, 4096), draw.matrices(1 << 24)
    for dtype in FIXED_POINT:
        yield gemm(dtype, 512, 512, 512)
        yield gemm(dtype, 429, 871, 923)
        yield from fresh(gemm(dtype, *draw.gemms(1024)[0]))
    for dtype in QUANTIZED:
        for op, axis in (("MEAN", 0), ("MEAN", 1), ("MAX", 0), ("MAX", 1)):
            yield reduce(dtype, shape, op, [axis])
        yield from fresh(reduce(dtype, odd, "MEAN", [1]))
    for dtype in INTEGERS:
        yield elementwise(dtype, shape, ("add", shape))
    yield from fresh(elementwise("S16", odd, ("add", odd)))


def cpu_suites(seed: int) -> list[Suite]:
    tuned = [network("F32", batch) for network in (resnet50, minilm) for batch in (1, 8)]
    images = ("mobilenetv3_large_100", "resnext50_32x4d", "densenet121", "convnext_tiny")
    ordinary = [
        *(model(f"timm/{name}", "F32", 1) for name in images),
        model("google/vit-base-patch16-224", "F32", 1, encoder_flops(12, 768, 197)),
        encoder("distilbert/distilbert-base-uncased", 6, 768, "F32", 1),
    ]
    limits = shared([copy((8192, 4096)), gemm("F32", 1536, 1536, 1536, weights=True)])
    return [
        Suite(LIMITS, "Limits", limits, others=("OpenBLAS", "NumPy", "C++ loop")),
        Suite(
            "f32",
            "F32 GEMM and conv",
            shared(f32_products(Fresh(seed, "f32"), 1024, 1)),
            [{"OpenBLAS": 0.9}, {"ONNX Runtime": 0.9}, {"CLBlast": 5}],
        ),
        Suite("models", "ResNet-50 and MiniLM", tuned, [{"ONNX Runtime": 0.9}], served=True),
        Suite("other-models", "Other models", ordinary, [{"ONNX Runtime": 0.7}], served=True),
        Suite(
            "integers",
            "Fixed point and integers",
            shared(integer_work(Fresh(seed, "integers"))),
            [{"C++ loop": 2, COPY: 0.8}],
        ),
        others(Fresh(seed, "others"), 1024, 2, ("OpenBLAS", "NumPy")),
    ]
