"""A model that is trained on padded batches, and its exports."""

import logging

import numpy as np
import pytest

from tests.toys import summary_of
from unitrain import ExportConfig, Task, TrainConfig, Trainer, nn, ops, optim
from unitrain.errors import ConfigError, ExportError, ShapeError, UnitrainError
from unitrain.export.lite import LiteWriter
from unitrain.export.writers import OnnxWriter
from unitrain.inference import Predictor, load_artifact

WORDS, WIDTH, POSITIONS = 9, 8, 40


class Tagger(nn.Module):
    def __init__(self):
        self.words = nn.Embedding(WORDS, WIDTH, padding_idx=0)
        self.positions = nn.Embedding(POSITIONS, WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 2)
        self.norm, self.last_norm = nn.RMSNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, ids):
        x = self.words(ids) + self.positions(ops.arange(ids.shape[1]))
        x = x + self.attention(self.norm(x), key_padding_mask=ids == 0, is_causal=True)
        return self.head(ops.gelu(self.last_norm(x)))


class Padded(Task):
    inputs = ("ids",)

    def collate(self, samples):
        length = max(map(len, samples))
        return {"ids": np.stack([np.pad(ids, (0, length - len(ids))) for ids in samples])}

    def predict(self, model, inputs):
        return {"scores": model(inputs["ids"])}

    def loss(self, outputs, batch):
        scores, ids = outputs["scores"].transpose(1, 2), batch["ids"]
        return ops.cross_entropy(scores, ids, reduction="sum", ignore_index=0), (ids != 0).sum()


def sentences(*lengths):
    return [np.random.default_rng(n).integers(1, WORDS, size) for n, size in enumerate(lengths)]


def trained(backend, out, **config):
    trainer = Trainer(
        Tagger(),
        optim.Adam(0.01),
        task=Padded(),
        backend=backend,
        out=out,
        quiet=True,
        mode="eager",
        train=TrainConfig(**config),
    )
    trainer.fit(sentences(5, 5, 5, 7), sentences(4, 6, 9), epochs=1, batch_size=2)
    return trainer


def assert_same_predictions(trainer, path, lengths):
    exported = load_artifact(path)
    for rows, length in enumerate(lengths, start=1):
        ids = np.stack(sentences(*[length] * rows))
        ids[-1, 2:] = 0
        expected = trainer.predict({"ids": ids})["scores"]
        np.testing.assert_allclose(exported(ids=ids)["scores"], expected, atol=2e-5)


@pytest.mark.slow_on("mindspore")
def test_exports_take_a_free_batch_and_length(backend, tmp_path, caplog):
    trainer = trained(backend, tmp_path / "run")
    native = {"mindspore": ("model.mindir", None), "paddle": ("model", "paddle")}[backend.name]
    for name, format_ in (("model.onnx", None), native):
        caplog.clear()
        with caplog.at_level(logging.INFO):
            path = trainer.export(tmp_path / name, ExportConfig(format_))
        assert "any length on axis 1 of ids" in caplog.text
        assert "checked at 2, 9, 10; training never saw 2, 9, 10" in caplog.text
        assert load_artifact(path).card.inputs[0].shape == [None, None]
        assert_same_predictions(trainer, path, [1, 13, POSITIONS])
    val = sentences(3, 11, 20)
    stored = trainer.evaluate(val, batch_size=2, weights="export")
    assert stored == pytest.approx(trainer.evaluate(val, batch_size=2))


@pytest.mark.parametrize("backend_name", ["paddle"], indirect=True)
class TestOnOneBackend:
    def test_a_resumed_run_keeps_the_lengths_that_it_saw(self, backend, tmp_path):
        first = trained(backend, tmp_path).graph().lengths
        assert sorted(first["L"].seen) == [5, 7]
        assert trained(backend, tmp_path).graph().lengths == first

    def test_export_length_fixes_it(self, backend, tmp_path):
        trainer = trained(backend, tmp_path / "run")
        path = trainer.export(tmp_path / "model.onnx", ExportConfig(length=12))
        assert_same_predictions(trainer, path, [12, 12])
        with pytest.raises(ShapeError, match=r"in shape \(12,\), not \(7,\)"):
            load_artifact(path)(ids=np.ones((1, 7), np.int64))
        with pytest.raises(ConfigError, match=r"export\.length"):
            ExportConfig(length=0)

    def test_a_length_past_the_positions_is_blamed_on_the_model(self, backend, tmp_path):
        with pytest.raises(ExportError, match="checkpoint itself gives NaN"):
            trained(backend, tmp_path / "run").export(
                tmp_path / "model.onnx", ExportConfig(length=POSITIONS + 1)
            )

    def test_a_model_that_fixes_its_length_exports_at_that_one(
        self, backend, tmp_path, caplog, monkeypatch
    ):
        def scaled(self, ids, forward=Tagger.forward):
            return forward(self, ids) / ids.shape[1] ** 0.5

        monkeypatch.setattr(Tagger, "forward", scaled)
        trainer = trained(backend, tmp_path / "run")
        assert "as will eval and predict" in caplog.text
        path = trainer.export(tmp_path / "model.onnx")
        (_, length) = load_artifact(path).card.inputs[0].shape
        assert length in (5, 7)
        assert_same_predictions(trainer, path, [length, length])

    @pytest.mark.parametrize(
        ("hook", "replacement", "message"),
        [
            ("inputs", "ids", "Padded.inputs is 'ids'"),
            ("inputs", ("tokens",), r"out of \('ids',\)"),
            ("collate", lambda _, samples: tuple(samples), "collate returned a tuple"),
            ("predict", lambda _, model, x: model(x["ids"]), "predict returned a Tensor"),
            ("predict", lambda _, model, x: {"y": model(x["ids"]).reshape(-1)}, "one row for each"),
            ("loss", lambda _, y, batch: y["scores"].sum(), "loss returned a Tensor"),
            ("tally", lambda _, y, batch: {"n": batch["ids"].sum(0)}, "tally n has another shape"),
        ],
    )
    def test_a_mistake_in_a_hook_is_named(
        self, backend, tmp_path, monkeypatch, hook, replacement, message
    ):
        monkeypatch.setattr(Padded, hook, replacement)
        with pytest.raises(UnitrainError, match=message):
            trained(backend, tmp_path)

    def test_metrics_may_be_numpys(self, backend, tmp_path, monkeypatch):
        found = {"share": np.float32(0.5), "by_tag": {"a": np.arange(2), "b": [np.int64(3)]}}
        monkeypatch.setattr(Padded, "metrics", lambda *_: found)
        trained(backend, tmp_path)
        val = summary_of(tmp_path)["val"]
        assert (val["share"], val["by_tag"]) == (0.5, {"a": [0, 1], "b": [3]})

    def test_ids_are_never_rounded(self, backend, tmp_path):
        exported = load_artifact(trained(backend, tmp_path / "run").export(tmp_path / "m.onnx"))
        with pytest.raises(ShapeError, match="no int64"):
            exported(ids=np.array([[1.5, 2]]))
        lines = tmp_path / "in.jsonl"
        rows = [[1, 2], [1.5, 2], [[1, 2]], 3, [1.0, 2.0]]
        lines.write_text("".join(f'{{"ids": {ids}}}\n' for ids in rows))
        first, *bad, last = Predictor(exported, Padded()).predict(lines)
        assert [each.error for each in bad] == ["its ids is not int64 numbers nested 1 deep"] * 3
        assert first.values["scores"] == last.values["scores"]

    @pytest.mark.parametrize("declares", [True, False])
    def test_a_format_that_cannot_says_so_and_takes_the_longest(
        self, backend, tmp_path, caplog, monkeypatch, declares
    ):
        def fixed_only(writer, source, path, write=OnnxWriter.write):
            if source.graph.lengths:
                raise ExportError("No dynamic shapes.", "")
            write(writer, source, path)

        monkeypatch.setattr(OnnxWriter, "write", fixed_only)
        if declares:
            monkeypatch.setattr(OnnxWriter, "has_free_lengths", LiteWriter.has_free_lengths)
        trainer = trained(backend, tmp_path / "run")
        path = trainer.export(tmp_path / "model.onnx")
        assert ("has no free lengths" if declares else "No dynamic shapes") in caplog.text
        assert "only a length of 7" in caplog.text
        assert_same_predictions(trainer, path, [7, 7])
