"""Trains a language model under torchrun, and saves a directory that `./run lm` runs."""

import argparse
import json
import math
import os
import signal
import sys
from pathlib import Path

import numpy as np
import torch
from checkpoint import (
    create_output_directory,
    is_byte_model,
    load_weights,
    read_config,
    read_weights,
    write_weights,
)
from msgla_torch.hf import MSGLAForCausalLM
from token_file import read_tokens
from torch import Tensor, distributed, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

# A skipped step leaves the weights unchanged, so after this many the weights are the cause.
MAX_CONSECUTIVE_SKIPS = 10


class StopRequest:
    """Records a signal or a closed standard output, so that the run can save before it exits."""

    def __init__(self) -> None:
        self.is_set = False
        for signal_number in STOP_SIGNALS:
            if signal.getsignal(signal_number) != signal.SIG_IGN:  # as under nohup
                signal.signal(signal_number, self.set)

    def set(self, *_: object) -> None:
        self.is_set = True

    def print_json(self, **fields: float) -> None:
        try:
            print(json.dumps(fields), flush=True)
        except OSError:  # Python ignores SIGPIPE
            self.set()


def compute_lr_ratio(step: int, step_count: int) -> float:
    """A linear warmup to 1 over 5% of the steps, then a cosine decay to 0.1."""
    warmup_steps = step_count // 20
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    progress = (step - warmup_steps) / max(1, step_count - warmup_steps - 1)
    return 0.55 + 0.45 * math.cos(math.pi * progress)


def parallelize_model(model: MSGLAForCausalLM, strategy: str, device: torch.device) -> nn.Module:
    """Returns the module to train. FSDP2 shards the parameters of `model` in place."""
    if strategy == "ddp":
        return DistributedDataParallel(model)
    mesh = init_device_mesh(device.type, (distributed.get_world_size(),))
    for module in *model.model.layers, model:
        fully_shard(module, mesh=mesh, reshard_after_forward=True)
    return model


def is_finite(tensor: Tensor) -> bool:
    """For a sharded tensor this is a collective, with the same result on all ranks."""
    return bool((tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).isfinite().all())


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer of at least 1, got {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="config.json, and any initial weights")
    parser.add_argument("file", type=Path, help="text for a model of bytes, or ids as .bin or .npy")
    parser.add_argument("--out", type=Path, required=True, help="a new or empty directory")
    parser.add_argument("--steps", type=parse_positive_int, required=True)
    parser.add_argument(
        "--batch", type=parse_positive_int, default=8, help="windows of each rank in a step"
    )
    parser.add_argument(
        "--context", type=parse_positive_int, default=2048, help="tokens in a window"
    )
    parser.add_argument("--lr", type=float, default=3e-4, help="the peak learning rate")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save-every", type=parse_positive_int, default=1000)
    parser.add_argument(
        "--valid", type=Path, help="a short file to score as one sequence at the end"
    )
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--strategy", choices=["ddp", "fsdp"], default="ddp", help="replicate or shard the model"
    )
    arguments = parser.parse_args()
    if not 0 <= arguments.lr < math.inf:
        parser.error(f"--lr must be finite and at least 0, got {arguments.lr}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    input_directory, output_directory = arguments.directory, arguments.out
    is_cuda = arguments.backend == "cuda"
    if output_directory.exists() and any(output_directory.iterdir()):
        raise SystemExit(f"{output_directory}: is not empty; choose another --out")
    config = read_config(input_directory)
    window_length = arguments.context + 1
    vocab_size = config.vocab_size
    has_byte_tokens = is_byte_model(input_directory, vocab_size)
    tokens = read_tokens(arguments.file, vocab_size, has_byte_tokens, window_length)
    valid_tokens = arguments.valid and read_tokens(arguments.valid, vocab_size, has_byte_tokens, 2)
    inputs = [path for path in (arguments.file, arguments.valid) if path]
    weights = read_weights(input_directory, config.tie_word_embeddings, inputs)

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if is_cuda else "cpu")
    if is_cuda:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if is_cuda else "gloo")
    rank, world_size = distributed.get_rank(), distributed.get_world_size()
    torch.manual_seed(arguments.seed)
    model = MSGLAForCausalLM(config)
    if weights is not None:
        load_weights(model, weights)
        del weights
    elif rank == 0:
        print(f"{input_directory}: has no weights; training from scratch", file=sys.stderr)
    parallel_model = parallelize_model(model.to(device), arguments.strategy, device)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, arguments.lr, (0.9, 0.95), 1e-15, fused=True)
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=is_cuda)

    def compute_loss(module: nn.Module, windows: list[np.ndarray]) -> Tensor:
        """The mean loss of predicting each token but the first."""
        ids = torch.from_numpy(np.stack(windows).astype(np.int64)).to(device)
        with autocast:
            logits = module(ids[:, :-1]).logits
        return functional.cross_entropy(logits.flatten(0, 1).float(), ids[:, 1:].flatten())

    saved_step = 0

    def make_divergence_error(cause: str) -> SystemExit:
        saved = f"{output_directory} has the model of step {saved_step}"
        outcome = saved if saved_step else "nothing was saved"
        return SystemExit(f"training diverged: {cause}; {outcome}. Try a lower --lr")

    def save_model(step: int, windows: list[np.ndarray]) -> None:
        """A collective. Finite weights can still overflow, so the loss is checked too."""
        nonlocal saved_step
        with torch.no_grad():
            distributed.all_reduce(loss := compute_loss(model, windows))
            if not all(map(is_finite, [*model.parameters(), loss])):
                raise make_divergence_error(
                    f"the weights or the loss of step {step} are not finite"
                )
        options = StateDictOptions(full_state_dict=True, cpu_offload=True)  # only on rank 0
        tensors = get_model_state_dict(model, options=options)
        if rank == 0:
            if saved_step == 0:
                create_output_directory(input_directory, output_directory)
            write_weights(tensors, config.tie_word_embeddings, output_directory)
        saved_step = step

    stop_request = StopRequest()
    skip_count = 0
    for step in range(arguments.steps):
        # Each rank samples the global batch, so that does not depend on the world size.
        generator = np.random.default_rng([arguments.seed, step])
        start_count = len(tokens) - window_length + 1
        starts = generator.integers(start_count, size=world_size * arguments.batch)
        windows = [tokens[first : first + window_length] for first in starts[rank::world_size]]
        loss = compute_loss(parallel_model, windows)
        optimizer.zero_grad()
        loss.backward()
        for group in optimizer.param_groups:
            group["lr"] = arguments.lr * compute_lr_ratio(step, arguments.steps)
        if is_finite(nn.utils.clip_grad_norm_(model.parameters(), 1.0)):
            optimizer.step()
            skip_count = 0
        elif (skip_count := skip_count + 1) == min(MAX_CONSECUTIVE_SKIPS, arguments.steps):
            raise make_divergence_error(f"the gradients of {skip_count} steps are not finite")
        # All ranks stop after the same step, whichever of them got the request.
        totals = torch.stack([loss.detach(), loss.new_tensor(stop_request.is_set)])
        distributed.all_reduce(totals)
        loss_sum, stop_count = totals.tolist()
        if rank == 0:
            stop_request.print_json(step=step + 1, loss=loss_sum / world_size)
        if step % arguments.save_every == 0 or step + 1 == arguments.steps or stop_count:
            save_model(step + 1, windows)
        if stop_count:
            break

    is_complete = step + 1 == arguments.steps
    if valid_tokens is not None and is_complete:
        with torch.no_grad():
            valid_loss = compute_loss(model, [valid_tokens]).item()  # under FSDP2, a collective
        if rank == 0:
            stop_request.print_json(valid_loss=valid_loss)
    distributed.barrier()  # a rank aborts if it exits while a collective still holds its tensors
    distributed.destroy_process_group()
    if not is_complete:
        raise SystemExit(f"stopped after step {step + 1}, and saved {output_directory}")


if __name__ == "__main__":
    main()
