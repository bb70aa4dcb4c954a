"""A task from outside the package, and not about images: is a word more of a's or of b's?"""

import numpy as np

from unitrain import Task, nn, ops
from unitrain.tasks import PredictInput, Prediction, register_task
from unitrain.utils import html

LENGTH = 5


def words(seed):
    letters = np.random.default_rng(seed).choice(["a", "b"], (300, LENGTH))
    samples = ["".join(row) for row in letters]
    return samples[:256], samples[256:]


def model():
    return nn.Sequential(nn.Embedding(2, 4), nn.Flatten(), nn.Linear(4 * LENGTH, 1))


def encoded(word):
    return np.array([letter == "b" for letter in word], np.int32)


class Plain(Task):
    """It has only what training needs."""

    inputs = ("letters",)

    def collate(self, samples):
        letters = np.stack([encoded(word) for word in samples])
        return {"letters": letters, "mostly_b": (letters.mean(1) > 0.5).astype(np.float32)}

    def predict(self, model, inputs):
        return {"lean": model(inputs["letters"]).squeeze(1)}

    def loss(self, outputs, batch):
        lean = outputs["lean"]
        return ops.binary_cross_entropy_with_logits(lean, batch["mostly_b"], "sum"), len(lean)


@register_task("polarity")
class Polarity(Plain):
    inputs_noun = "words"

    def __init__(self, names=("a", "b")):
        self.names = list(names)

    def device_targets(self):
        return ["mostly_b"]

    def tally_on_device(self, outputs, batch):
        right = (outputs["lean"] > 0) == (batch["mostly_b"] > 0.5)
        return {"right": right.sum(), "wrong": (~right).sum()}

    def metrics(self, tallies):
        return {"accuracy": float(tallies["right"] / (tallies["right"] + tallies["wrong"]))}

    def describe(self):
        return {**super().describe(), "names": self.names}

    @classmethod
    def from_description(cls, description):
        return cls(description["names"])

    def read_predict_inputs(self, path):
        for line, word in enumerate(path.read_text().split(), start=1):
            if len(word) == LENGTH:
                yield PredictInput(path, {"letters": encoded(word)}, line, context=word)
            else:
                yield Prediction(path, error="it has another length", line=line)

    def make_prediction(self, sample, outputs, options):
        values = {"word": sample.context, "mostly": self.names[int(outputs["lean"] > 0)]}
        return Prediction(sample.file, values=values, line=sample.line)

    def report_sections(self, predictions, metrics, available):
        seen = sum(len(each.outputs["lean"]) for each in predictions)
        return [html.section("Polarity", html.note(f"Read {seen} of {available} words."))]
