"""examples/digits on synthetic WAV files, and the program of docs/firmware.md."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
import torch
from classifiers import MAX_MACS
from compare_with_gru import Comparison
from digits import run_example
from recipes import TRIALS
from recordings import SAMPLE_RATE, read_recording, read_recordings
from streams import NO_LABEL, make_stream
from torch import Tensor

ROOT = Path(__file__).parents[3]


def synthesize_digit(digit: int) -> Tensor:
    """A noisy tone of 0.2 to 0.3 s, whose pitch gives the digit. It is exact in 16 bits."""
    time = torch.arange(int(torch.randint(1600, 2400, ()))) / SAMPLE_RATE
    tone = (2 * torch.pi * 200 * 1.37**digit * time).sin() + 0.02 * torch.randn_like(time)
    return (8000 * tone).round() / 2**15


@pytest.fixture
def directory(tmp_path: Path) -> Path:
    """Four speakers, each with a test, a validation and a training recording of each digit."""
    (path := tmp_path / "recordings").mkdir()
    for speaker in "abcd":
        for digit in range(10):
            for index in 0, 5, 10:
                name = f"{digit}_{speaker}_{index}.wav"
                soundfile.write(path / name, synthesize_digit(digit), SAMPLE_RATE)
    return path


@pytest.fixture
def optimized_build(monkeypatch: pytest.MonkeyPatch) -> None:
    """CI compiles other tests with -O0, which is too slow to train with."""
    for name in "CMAKE_BUILD_TYPE", "CXXFLAGS":
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("container", "subtype", "channel_count"),
    [("WAV", "PCM_24", 1), ("WAV", "FLOAT", 1), ("WAVEX", "PCM_16", 2), ("RF64", "PCM_32", 1)],
)
def test_each_encoding_gives_the_same_spectrum(
    directory: Path, container: str, subtype: str, channel_count: int
) -> None:
    original, path = directory / "3_a_0.wav", directory / "3_anne_marie_7.WAV"
    samples = soundfile.read(original, always_2d=True)[0].repeat(channel_count, 1)
    soundfile.write(path, samples, SAMPLE_RATE, subtype, format=container)
    (directory / "._3_a_0.wav").write_text("macOS metadata")
    (actual,) = (r for r in read_recordings(directory) if r.speaker == "anne_marie")
    assert (actual.digit, actual.index) == (3, 7)
    assert torch.equal(actual.power, read_recording(original).power)


def test_invalid_files_are_rejected_with_their_cause(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match="has no WAV file"):
        read_recordings(tmp_path)
    path, samples = tmp_path / "1_a_0.wav", synthesize_digit(1)
    for values, sample_rate, message in (
        (samples, 44100, "sample rate of 44100 Hz"),
        (samples[:100], SAMPLE_RATE, "has 100 samples"),
        (samples / 0, SAMPLE_RATE, "not finite"),
    ):
        soundfile.write(path, values, sample_rate, "FLOAT")
        with pytest.raises(ValueError, match=message):
            read_recording(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="is truncated"):
        read_recording(path)
    path.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ValueError, match=r"1_a_0\.wav: Format not recognised"):
        read_recording(path)
    with pytest.raises(ValueError, match="DIGIT_SPEAKER_INDEX"):
        read_recording(path.rename(tmp_path / "1_a_0 (copy).wav"))


def test_a_stream_has_each_recording_once_per_epoch(directory: Path) -> None:
    recordings = read_recordings(directory)
    stream = make_stream(recordings, 2)
    assert stream.labels[stream.last_frames].bincount().tolist() == [24] * 10
    assert (~stream.is_pause).sum() == 2 * sum(len(r.power) for r in recordings)
    assert (stream.labels[stream.is_pause] == NO_LABEL).all()


def test_both_models_have_equal_cost_and_equally_many_trials() -> None:
    assert len(TRIALS["msgla"]) == len(TRIALS["GRU"])
    for recipe in TRIALS["msgla"] + TRIALS["GRU"]:
        assert 0.9 * MAX_MACS < recipe.make_model(**recipe.options).count_macs() <= MAX_MACS


@pytest.mark.slow
def test_tuning_trains_on_no_test_recording_or_unseen_speaker(
    directory: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    recordings = read_recordings(directory)
    for recording in recordings:
        if recording.index == 0 or recording.speaker in "cd":
            recording.power.fill_(torch.nan)
    monkeypatch.setattr("compare_with_gru.TUNING_STEP_COUNT", 40)
    comparison = Comparison(recordings, tmp_path)
    scores = comparison.score_trial(TRIALS["GRU"][0])
    assert min(scores) > 0.5
    monkeypatch.delattr("compare_with_gru.train_classifier")
    assert comparison.score_trial(TRIALS["GRU"][0]) == scores  # from the cache


@pytest.mark.slow
@pytest.mark.usefixtures("optimized_build")
def test_firmware_gives_the_predictions_of_pytorch(
    directory: Path, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    with pytest.raises(FileExistsError, match="is not empty"):
        run_example(directory, tmp_path, 1)
    run_example(directory, tmp_path / "output", 150)
    output = capsys.readouterr().out
    assert "predictions equal to PyTorch's: 40 of 40" in output
    assert [float(value) > 80 for value in re.findall(r"([\d.]+)%", output)] == [True] * 3


@pytest.mark.slow
@pytest.mark.usefixtures("optimized_build")
def test_the_program_of_the_manual(tmp_path: Path) -> None:
    """Writes each block of the page that starts with a file name, and runs its last commands."""
    page = (ROOT / "docs/firmware.md").read_text()
    page = re.sub(r"/path/to/msgla([\w./-]*)", lambda match: f'"{ROOT}{match[1]}"', page)
    for text, name in re.findall(r"```\w+\n((?:#|//) (\w+\.\w+)\n.*?)```", page, re.S):
        (tmp_path / name).write_text(text)
    commands = re.findall(r"```sh\n(.*?)```", page, re.S)[-1]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-ec", f"exec 2>&1\n{commands}"],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    expected, actual = map(int, re.findall(r"milliradians per sample: (\d+)", result.stdout))
    assert expected == pytest.approx(500, abs=30)
    assert actual == pytest.approx(expected, abs=10)
