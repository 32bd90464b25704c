"""The contract of a PyTorch custom operator: opcheck, torch.compile, streams and CUDA graphs."""

import copy
from collections.abc import Callable

import pytest
import torch
from msgla_torch import gla, gla_operator, layer_operator
from support import (
    HIDDEN_SIZE,
    KEY_DIM,
    VALUE_DIM,
    Target,
    assert_all_close,
    assert_close,
    run_backward,
)
from torch import Tensor
from torch._dynamo.backends.common import aot_autograd
from torch.library import opcheck

ops = torch.ops.msgla
OFFSETS = torch.tensor([0, 4, 4, 11], dtype=torch.int32)


@pytest.fixture
def gpu(target: Target) -> Target:
    if target.device != "cuda":
        pytest.skip("requires a GPU")
    return target


def test_opcheck_of_gla(target: Target) -> None:
    inputs = target.make_gla_inputs(1, 11)
    state = torch.randn(3, 3, 16, 24, device=target.device, requires_grad=True)
    opcheck(ops.gla.default, (*inputs, 0.5, state, OFFSETS))
    detached = [x.detach() for x in inputs]
    opcheck(ops.gla.default, tuple(detached))
    q = detached[0]
    library = gla_operator.get_library(KEY_DIM, VALUE_DIM, q.device, q.dtype)
    size = library.get_activation_bytes(q, None, head_count=3)
    o, state, activations = ops._gla_forward(detached, 0.5, library.name, size, None, None)
    opcheck(ops._gla_backward.default, (detached, 0.5, library.name, activations, o, state, None))


def test_opcheck_of_the_layer(target: Target) -> None:
    layer, x = target.make_layer(), target.make_input(1, 11, HIDDEN_SIZE)
    config, mask = layer.config_json, torch.rand(1, 11, device=target.device) < 0.8
    opcheck(ops.layer.default, (x, layer.weights(), config, mask, True, OFFSETS))
    x, weights = x.detach(), [weight.detach() for weight in layer.weights()]
    opcheck(ops.layer_state.default, (x, config))
    state = ops.layer_state(x, config)
    opcheck(ops.layer_with_cache.default, (x, weights, config, state, None, False, None))
    opcheck(ops.layer_from_state.default, (x, layer.weights(), config, state))
    library = layer_operator.get_library(config, x)
    name, size = library.name, library.get_activation_bytes(x, None)
    y, _, activations = ops._layer_forward(x, weights, name, size, state, None, False, None)
    arguments = x, activations, y, False, name, state, None, False, None
    opcheck(ops._layer_backward.default, arguments)


def test_dynamic_shapes_do_not_recompile(target: Target) -> None:
    layer = target.make_layer().float()

    def model(x: Tensor, mask: Tensor, cu_seqlens: Tensor) -> Tensor:
        with torch.autocast(target.device, torch.bfloat16, target.dtype == torch.bfloat16):
            heads = layer(x, mask)[0].flatten(0, 1).unflatten(-1, (1, -1))[None]
            q, k, v = heads[..., :16], heads[..., 16:32], heads[..., 40:]
            return gla(q, k, v, -k.abs(), cu_seqlens=cu_seqlens)[0]

    compiled = torch.compile(model, fullgraph=True)
    for i, (batch, time, boundaries) in enumerate([(2, 21, [5]), (5, 70, [3, 9, 9, 30, 31])]):
        x = target.make_input(batch, time, HIDDEN_SIZE).detach().float().requires_grad_()
        mask = torch.rand(batch, time, device=target.device) < 0.8
        arguments = x, mask, torch.tensor([0, *boundaries, batch * time], dtype=torch.int32)
        for tensor, dims in zip(arguments, ([0, 1], [0, 1], [0]), strict=True):
            torch._dynamo.mark_dynamic(tensor, dims)
        with torch.compiler.set_stance("fail_on_recompile" if i else "default"):
            actual = run_backward(compiled(*arguments), [x, *layer.parameters()])
        expected = run_backward(model(*arguments), [x, *layer.parameters()])
        assert_all_close(actual, expected, target.gradient_tolerance)


@torch.no_grad()
def test_compiled_decoding(target: Target) -> None:
    layer, x = target.make_layer(layer_idx=0), target.make_input(2, 6, HIDDEN_SIZE)
    compiled = torch.compile(layer, fullgraph=True)
    cache, rows = None, []
    for token in x.split(1, 1):
        y, _, cache = compiled(token.clone(), past_key_values=cache, use_cache=True)
        rows.append(y)
    assert_close(torch.cat(rows, 1), compiled(x)[0], target.output_tolerance)
    assert_close(torch.cat(rows, 1), layer(x)[0], target.output_tolerance)


@torch.no_grad()
def test_compiled_packed_calls_are_excluded_from_cuda_graphs(target: Target) -> None:
    layer, x = target.make_layer(layer_idx=0), target.make_input(1, 11, HIDDEN_SIZE)
    graphs: list[str] = []

    def record_graph(graph: torch.fx.GraphModule, _: object) -> torch.fx.GraphModule:
        graphs.append(graph.code)
        return graph

    compiled = torch.compile(layer, fullgraph=True, backend=aot_autograd(fw_compiler=record_graph))
    compiled(x, use_cache=True, cu_seqlens=OFFSETS)
    assert "_layer_advance_packed" in graphs[0]
    assert torch.Tag.cudagraph_unsafe in ops._layer_advance_packed.default.tags


def test_compiled_truncated_backpropagation(target: Target) -> None:
    layer, x = target.make_layer(layer_idx=0), target.make_input(2, 7, HIDDEN_SIZE)
    cache, results = layer(2 * x, use_cache=True)[2], []
    for model in layer, torch.compile(layer, fullgraph=True, backend="aot_eager"):
        stream = copy.deepcopy(cache)
        y = sum(model(x, past_key_values=stream, use_cache=True)[0] for _ in range(2))
        results.append(run_backward(y, [x, *layer.parameters()]))
    assert_all_close(results[1], results[0], target.output_tolerance)


def capture_graph(call: Callable[[], list[Tensor]]) -> tuple[torch.cuda.CUDAGraph, list[Tensor]]:
    """Warms up on one stream and captures on another. Capture fails if work goes to a third."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, call()


def test_a_graph_replays_training(gpu: Target) -> None:
    layer, x, inputs = (
        gpu.make_layer(),
        gpu.make_input(2, 100, HIDDEN_SIZE),
        gpu.make_gla_inputs(2, 100),
    )

    def run_step() -> list[Tensor]:
        layer_results = run_backward(layer(x)[0], [x, *layer.parameters()])
        return [*layer_results, *run_backward(gla(*inputs)[0], inputs)]

    graph, results = capture_graph(run_step)
    for tensor in x, inputs[0], *layer.parameters():
        tensor.data.mul_(1.5)
    graph.replay()
    assert_all_close(results, run_step(), 0)


@torch.no_grad()
def test_a_graph_replays_decoding(gpu: Target) -> None:
    layer, x = gpu.make_layer(layer_idx=0), gpu.make_input(2, 16, HIDDEN_SIZE)
    cache = layer(x[:, :5], use_cache=True)[2]
    snapshot, token = copy.deepcopy(cache), x[:, :1].clone()
    graph, (y,) = capture_graph(lambda: [layer(token, None, cache, True)[0]])
    cache[0]["recurrent_state"].copy_(snapshot[0]["recurrent_state"])
    expected = layer(x)[0]
    for t in range(5, 16):
        token.copy_(x[:, t : t + 1])
        graph.replay()
        assert_close(y, expected[:, t : t + 1], gpu.output_tolerance)


@torch.no_grad()
def test_compiled_graphs_follow_changing_offsets(gpu: Target) -> None:
    layer, x = gpu.make_layer(), gpu.make_input(1, 40, HIDDEN_SIZE).detach()

    def model(x: Tensor, cu_seqlens: Tensor) -> Tensor:
        return layer(layer(x)[0], cu_seqlens=cu_seqlens)[0]

    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for boundary in range(5, 10):
        cu_seqlens = torch.tensor([0, boundary, 40], dtype=torch.int32)
        assert_close(compiled(x, cu_seqlens), model(x, cu_seqlens), 0)
