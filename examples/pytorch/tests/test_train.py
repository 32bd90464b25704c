"""train.py under torchrun, and its checkpoints in C++."""

import json
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from language_model import CONFIG, LOOPBACK, TEXT, run_json_lines, run_lm
from safetensors.torch import load_file
from support import assert_close
from train import STOP_SIGNALS, main

SCRIPT = Path(__file__).parents[1] / "train.py"


class Run(NamedTuple):
    output_directory: Path
    losses: list[float]
    valid_loss: float


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_training(directory: Path, output_directory: Path, world_size: int, *options: object) -> Run:
    port = find_free_port()
    launch = f"--nproc-per-node={world_size}", "--master-addr=127.0.0.1", f"--master-port={port}"
    *steps, last = run_json_lines(
        *(sys.executable, "-m", "torch.distributed.run", *launch),
        *(SCRIPT, directory, TEXT, "--out", output_directory, "--valid", TEXT),
        *("--steps=8", "--context=32", f"--batch={4 // world_size}", "--lr=1e-2", *options),
    )
    return Run(output_directory, [step["loss"] for step in steps], last["valid_loss"])


@pytest.fixture(scope="module")
def config_directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    directory = tmp_path_factory.mktemp("config")
    (directory / "config.json").write_text(json.dumps(CONFIG))
    return directory


@pytest.fixture(scope="module")
def two_rank_run(config_directory: Path) -> Run:
    return run_training(config_directory, config_directory.with_name("two"), 2)


@pytest.mark.slow
def test_two_ranks_match_one_with_the_doubled_batch(
    config_directory: Path, two_rank_run: Run
) -> None:
    one = run_training(config_directory, config_directory.with_name("one"), 1)
    assert one.losses[-1] < one.losses[0] - 1
    expected = load_file(one.output_directory / "model.safetensors")
    fsdp = run_training(config_directory, config_directory.with_name("fsdp"), 2, "--strategy=fsdp")
    for run in two_rank_run, fsdp:
        assert run.losses == pytest.approx(one.losses, abs=1e-4)
        assert run.valid_loss == pytest.approx(one.valid_loss, abs=1e-4)
        tensors = load_file(run.output_directory / "model.safetensors")
        assert tensors.keys() == expected.keys()
        for name, tensor in tensors.items():
            assert_close(tensor, expected[name], 1e-3, name)


@pytest.mark.slow
def test_lm_gives_the_same_loss(two_rank_run: Run) -> None:
    score = run_lm(two_rank_run.output_directory, "score", TEXT)
    assert score["mean_nll"] == pytest.approx(two_rank_run.valid_loss, abs=1e-5)


@pytest.mark.slow
def test_loads_initial_weights_and_never_overwrites_them(two_rank_run: Run) -> None:
    source = two_rank_run.output_directory
    copy = source.with_name("copy")
    run = run_training(source, copy, 1, "--lr=0", "--steps=1")
    assert run.valid_loss == pytest.approx(two_rank_run.valid_loss, abs=1e-6)
    command = list(map(str, [sys.executable, SCRIPT, copy, TEXT, "--steps=1", "--out", copy]))
    assert "is not empty" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.fixture
def run_main(
    config_directory: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Callable[..., None]]:
    """Runs one rank into `tmp_path` in this process, which has imported PyTorch already."""
    group = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}
    for name, value in (LOOPBACK | group).items():
        monkeypatch.setenv(name, str(value))
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in STOP_SIGNALS}

    def run(*options: str) -> None:
        paths = SCRIPT, config_directory, TEXT, "--out", tmp_path
        arguments = *paths, "--context=8", "--batch=2", *options
        monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
        main()

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def test_a_diverged_run_fails_and_keeps_the_last_finite_model(
    run_main: Callable[..., None], tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    with pytest.raises(SystemExit, match=r"training diverged.* has the model of step"):
        run_main("--steps=40", "--lr=3e4", "--save-every=1")
    assert "training from scratch" in capsys.readouterr().err
    assert all(t.isfinite().all() for t in load_file(tmp_path / "model.safetensors").values())


@pytest.mark.parametrize(
    "signal_number", [*STOP_SIGNALS, signal.SIGPIPE], ids=lambda value: value.name
)
def test_an_interrupted_run_saves(
    run_main: Callable[..., None],
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    signal_number: int,
) -> None:
    path, first_saves = tmp_path / "model.safetensors", []

    def interrupt_in_step_two(line: str, **_: object) -> None:
        if line.startswith('{"step": 2,'):
            first_saves.append(path.read_bytes())
            if signal_number == signal.SIGPIPE:
                raise BrokenPipeError
            signal.raise_signal(signal_number)

    monkeypatch.setattr("builtins.print", interrupt_in_step_two)
    with pytest.raises(SystemExit, match="stopped after step 3, and saved"):
        run_main("--steps=9")
    assert path.read_bytes() != first_saves[0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_cuda_trains_as_the_cpu_does(config_directory: Path, tmp_path: Path, strategy: str) -> None:
    cpu, cuda = (
        run_training(
            config_directory,
            tmp_path / backend,
            1,
            f"--backend={backend}",
            f"--strategy={strategy}",
        )
        for backend in ("cpu", "cuda")
    )
    assert cuda.losses == pytest.approx(cpu.losses, rel=2e-2)
