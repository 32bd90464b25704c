"""Trainer and lm-evaluation-harness on the model, against `./run lm`."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from language_model import TEXT, make_model, read_text_ids, run_lm
from msgla_torch.hf import create_byte_tokenizer

pytestmark = pytest.mark.slow


def test_lm_gives_the_loss_of_what_trainer_saves(tmp_path: Path) -> None:
    model, ids = make_model(), read_text_ids()
    initial_loss = model(ids, labels=ids).loss.item()
    tokenizer = create_byte_tokenizer()
    lines = [tokenizer(line) for line in TEXT.read_text().splitlines() if line]
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(
            tmp_path / "run",
            max_steps=8,
            learning_rate=1e-2,
            gradient_accumulation_steps=2,
            activation_checkpointing=True,
            use_cpu=True,
        ),
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        lines,
        lines,
        tokenizer,
    )
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < initial_loss - 1
    trainer.save_model(tmp_path / "model")
    with torch.no_grad():
        loss = model.eval()(ids, labels=ids).loss.item()
    assert run_lm(tmp_path / "model", "score", TEXT)["mean_nll"] == pytest.approx(loss, abs=1e-5)


def test_lm_eval_gives_the_scores_of_lm_choice(tmp_path: Path) -> None:
    lm_eval = pytest.importorskip("lm_eval")
    make_model().save_pretrained(tmp_path / "model")
    words = TEXT.read_text().split()
    items = [
        {
            "context": " ".join(words[:i]),
            "choices": [f" {w}" for w in words[i : i + 3]],
            "answer": 0,
        }
        for i in range(1, 25)
    ]
    path = tmp_path / "items.jsonl"
    path.write_text("".join(f"{json.dumps(item)}\n" for item in items))
    task = {
        "task": "next_word",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(path)}, "cache_dir": str(tmp_path / "cache")},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "context",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "target_delimiter": "",
        "metric_list": [{"metric": "acc"}],
    }
    results = lm_eval.simple_evaluate(
        "hf",
        {"pretrained": str(tmp_path / "model")},
        tasks=[task],
        task_manager=lm_eval.tasks.TaskManager(include_defaults=False),
        batch_size=4,
        device="cpu",
    )

    report = run_lm(tmp_path / "model", "choice", path, "--each")
    assert results["results"]["next_word"]["acc,none"] == pytest.approx(report["accuracy"])
    for sample, item in zip(results["samples"]["next_word"], report["each"], strict=True):
        scores = [score for score, _ in sample["filtered_resps"]]
        assert scores == pytest.approx(item["scores"], rel=1e-5)
