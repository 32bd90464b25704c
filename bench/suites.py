"""The benchmark cases of each backend."""

from collections.abc import Sequence

import torch
from baseline_model import Baseline
from devices import Device
from inference_cases import (
    Case,
    PreparedCase,
    prepare_decode,
    prepare_layer,
    prepare_operator,
    prepare_prefill,
    prepare_quantized,
    prepare_score,
)
from training_cases import prepare_layer_backward, prepare_operator_backward, prepare_training_step


def prepare_case(case: Case, baseline: Baseline, device: Device) -> PreparedCase:
    if case.weight_format and device.name == "cpu":
        return prepare_quantized(case)
    preparers = {
        "operator": prepare_operator,
        "layer": prepare_layer,
        "blocks": prepare_layer,
        "prefill": prepare_prefill,
        "decode": prepare_decode,
        "generate": prepare_decode,
        "score": prepare_score,
        "operator+backward": prepare_operator_backward,
        "layer+backward": prepare_layer_backward,
        "train": prepare_training_step,
        "lm-train": prepare_training_step,
    }
    torch.manual_seed(0)
    with torch.device(device.name):
        return preparers[case.kind](case, case.shape, baseline, device)


def make_cases(workload: str, *shapes: tuple[int, int], uses_plain_gla: bool = False) -> list[Case]:
    return [
        Case(workload, (length,) * sequence_count, uses_plain_gla)
        for sequence_count, length in shapes
    ]


BATCH_SHAPES = (8, 2048), (32, 2048), (1, 2048), (1, 32768), (3, 777), (64, 128)
RAGGED_LENGTHS = tuple(100 + 613 * i % 1900 for i in range(12))

CASES = {
    "cuda": [
        *make_cases("operator/128x256", *BATCH_SHAPES),
        Case("operator/128x256", RAGGED_LENGTHS),
        *make_cases("operator/256x512", (8, 2048)),
        *make_cases("operator/16x32", (8, 2048)),
        *make_cases("layer/1024:1,2,4", *BATCH_SHAPES),
        *make_cases("layer/1024:1,2,4", (8, 2048), uses_plain_gla=True),
        *make_cases("layer/1024:1,2,4,8", (8, 2048)),
        *make_cases("layer/2048:1,2,4", (8, 2048)),
        *make_cases("layer/128:1,2,4", (8, 2048)),
        *make_cases("prefill/1024:1,2,4", (8, 2048), (1, 2048), (3, 777), (64, 128)),
        *make_cases("prefill/1024:1,2,4/fp8", (8, 2048)),
        *make_cases("prefill/1024:1,2,4,8", (8, 2048)),
        *make_cases("prefill/128:1,2,4", (8, 2048)),
        *make_cases("prefill/2048:1,2,4", (8, 2048)),
        *make_cases("decode/1024:1,2,4", (1, 4), (8, 4), (32, 4), (256, 4), uses_plain_gla=True),
        *(Case("decode/1024:1,2,4", (1, 2, 3, 4) * n, uses_plain_gla=True) for n in (8, 64)),
        *make_cases("decode/1024:1,2,4,8", (1, 4), uses_plain_gla=True),
        *make_cases("decode/2048:1,2,4", (1, 4), uses_plain_gla=True),
        *make_cases("decode/128:1,2,4", (1, 4), uses_plain_gla=True),
        *make_cases("operator+backward/128x256", *BATCH_SHAPES[:4]),
        *make_cases("operator+backward/256x512", (8, 2048)),
        *make_cases("layer+backward/1024:1,2,4", *BATCH_SHAPES[:4]),
        *make_cases("layer+backward/1024:1,2,4", (8, 2048), uses_plain_gla=True),
        *make_cases("train/1024:1,2,4", (32, 2048)),
        *make_cases("train/1024:1,2,4/fp8", (32, 2048)),
        *make_cases("train/1024:1,2,4", (32, 2048), uses_plain_gla=True),
    ],
    "cpu": [
        *make_cases("operator/128x256", (1, 2048), (1, 100), (1, 7), (1, 1)),
        *make_cases("operator/16x32", (1, 100_000)),
        *make_cases("layer/1024:1,2,4", (1, 2048), (1, 100), (1, 7)),
        *make_cases("layer/2048:1,2,4", (1, 512)),
        *make_cases("layer/128:1,2,4", (1, 2048)),
        *make_cases("layer/60:1,2,4", (1, 100_000), (1, 100), (1, 7)),
        *make_cases("layer/64:1,2,4", (1, 1), uses_plain_gla=True),
        *make_cases("blocks/1024:1,2,4", (1, 2048)),
        *make_cases("blocks/128:1,2,4", (1, 2048)),
        *make_cases("prefill/1024:1,2,4", (1, 256)),
        *make_cases("prefill/1024:1,2,4/bf16", (1, 256)),
        *make_cases("prefill/1024:1,2,4/bf16_dot", (1, 256)),
        *make_cases("prefill/1024:1,2,4/int8", (1, 256), (1, 7)),
        *make_cases("prefill/1024:1,2,4/int4", (1, 256)),
        *make_cases("decode/1024:1,2,4", (1, 4), uses_plain_gla=True),
        *make_cases("decode/1024:1,2,4/bf16", (1, 4)),
        *make_cases("decode/1024:1,2,4/int8", (1, 4), (8, 4)),
        *make_cases("decode/1024:1,2,4/int4", (1, 4)),
        *make_cases("layer+backward/1024:1,2,4", (1, 2048), (2, 64)),
        *make_cases("train/128:1,2,4", (8, 1024)),
    ],
}

# Shapes and batches other than those of the 340M model. CMakeLists.txt builds these shapes.
OTHER_SHAPES = "512:1,2,4", "768:1,2,4", "1536:1,2,4", "1024:1,3,6", "1024:2,4", "1024:1,2,4+conv"
MASKED_LENGTHS = tuple(2048 - 101 * i for i in range(8))
SHAPE_BATCHES = [*((shape, (2048,) * 8) for shape in OTHER_SHAPES), ("1024:1,2,4", (1500,) * 5)]
SHAPE_CASES = {
    "cuda": [
        *(
            Case(f"{kind}/{shape}", lengths)
            for kind in ("layer", "layer+backward", "prefill")
            for shape, lengths in SHAPE_BATCHES
        ),
        *(
            Case(f"{kind}/1024:1,2,4", lengths, is_masked=lengths == MASKED_LENGTHS)
            for kind in ("layer", "layer+backward", "prefill")
            for lengths in (RAGGED_LENGTHS, MASKED_LENGTHS)
        ),
        *(
            Case(f"{kind}/{shape}", lengths)
            for kind in ("train", "lm-train")
            for shape, lengths in SHAPE_BATCHES
        ),
        *(Case(f"score/{shape}", (32768,)) for shape in OTHER_SHAPES),
        Case("score/1024:1,2,4", (1500,)),
    ],
}

PYTORCH_CASES = {
    "cuda": [
        *(
            Case(workload, (2048,) * 8, pytorch=call_mode)
            for workload in ("layer+backward/1024:1,2,4", "operator+backward/128x256")
            for call_mode in ("graph", "eager")
        ),
        Case("train/1024:1,2,4", (2048,) * 8, pytorch="transformers"),
        Case("generate/1024:1,2,4", (32,), uses_plain_gla=True, pytorch="transformers"),
    ],
    "cpu": [
        *(
            Case("layer+backward/1024:1,2,4", lengths, pytorch="eager")
            for lengths in ((2048,) * 8, (64, 64))
        ),
        Case("generate/1024:1,2,4", (16,), pytorch="transformers"),
        Case("generate/128:1,2,4", (64,), pytorch="transformers"),
    ],
}


def make_lm_cases(shapes: Sequence[str], generated_count: int, scored_count: int) -> list[Case]:
    return [
        case
        for shape in shapes
        for case in (
            Case(f"generate/{shape}", (generated_count,), uses_plain_gla=True),
            Case(f"score/{shape}", (scored_count,)),
        )
    ]


LM_CASES = {
    "cuda": make_lm_cases(["1024:1,2,4", "1024:1,2,4,8", "2048:1,2,4", "128:1,2,4"], 1024, 32768),
    "cpu": make_lm_cases(["1024:1,2,4", "128:1,2,4"], 64, 2048),
}
