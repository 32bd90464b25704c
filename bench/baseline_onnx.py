"""A CPU baseline: ONNX Runtime's LinearAttention operator."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import onnxruntime
import torch
from onnx import TensorProto, helper
from torch import Tensor


class OnnxBaseline:
    name = "ONNX Runtime"
    version = onnxruntime.__version__

    def prepare_gla(
        self, inputs: Sequence[Tensor], _: ExitStack
    ) -> tuple[Callable[[], Any], Tensor]:
        _time, head_count, key_dim = inputs[0].shape
        q, k, v, g = (x.flatten(1)[None] for x in inputs)
        state = torch.zeros(1, head_count, key_dim, inputs[2].shape[-1])
        input_tensors = {"q": q, "k": k, "v": v, "state": state, "g": g}
        output_tensors = {"out": torch.empty_like(v), "next": torch.empty_like(state)}
        node = helper.make_node(
            "LinearAttention",
            list(input_tensors),
            list(output_tensors),
            domain="com.microsoft",
            update_rule="gated",
            q_num_heads=head_count,
            kv_num_heads=head_count,
        )
        input_infos, output_infos = (
            [
                helper.make_tensor_value_info(n, TensorProto.FLOAT, x.shape)
                for n, x in tensors.items()
            ]
            for tensors in (input_tensors, output_tensors)
        )
        model = helper.make_model(
            helper.make_graph([node], "gla", input_infos, output_infos),
            ir_version=10,
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        binding = session.io_binding()
        for bind, tensors in (
            (binding.bind_ortvalue_input, input_tensors),
            (binding.bind_ortvalue_output, output_tensors),
        ):
            for name, tensor in tensors.items():
                bind(name, onnxruntime.OrtValue.ortvalue_from_numpy(tensor.numpy()))
        binding.tensors = input_tensors, output_tensors  # keeps the bound memory alive
        call = partial(session.run_with_iobinding, binding)
        call()
        return call, output_tensors["out"].view_as(inputs[2]).clone()
