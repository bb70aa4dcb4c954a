"""Tiny random models as transformers saves them, and a few photos to train them on."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

LABELS = ["cat", "dog", "eel"]
CLASSES = ["blue", "red"]
SIZE = 16
PROCESSOR = {
    "image_processor_type": "BitImageProcessor",
    "size": {"shortest_edge": 19},
    "crop_size": {"height": SIZE, "width": SIZE},
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.2, 0.25, 0.3],
}
_TRANSFORMER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
_SETTINGS = {
    "resnet": {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"},
    "vit": {**_TRANSFORMER, "intermediate_size": 16, "image_size": SIZE},
    # As in the published ones, the position embeddings are for a larger image than it is given.
    "dinov2": {**_TRANSFORMER, "image_size": 24, "use_swiglu_ffn": True},
}


def save_model(folder, model_type, head=True, settings=None, **options):
    """Return the model in evaluation mode. No two of its vectors are alike."""
    import torch
    import transformers

    torch.manual_seed(0)
    labels = {"id2label": dict(enumerate(LABELS))} if head else {}
    settings = settings or _SETTINGS[model_type]
    config = transformers.AutoConfig.for_model(model_type, **settings, **labels)
    kind = transformers.AutoModelForImageClassification if head else transformers.AutoModel
    model = kind.from_config(config).eval()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.ndim < 4:
            tensor += 0.2 * torch.rand_like(tensor) - 0.1
    model.save_pretrained(folder, **options)
    Path(folder, "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return model


def save_photos(root):
    """Return the settings that name them. Their widths make the centre crop round both ways."""
    rng = np.random.default_rng(0)
    for name, channel in zip(CLASSES, (2, 0), strict=True):
        (root / name).mkdir(parents=True)
        for number in range(6):
            pixels = rng.integers(128, size=(19, 21 + number, 3), dtype=np.uint8)
            pixels[..., channel] += 100
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return "data=folder", f"data.root={root}", "data.val_every=3", "data.batch_size=4"


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def torch_logits(model, x):
    import torch

    with torch.no_grad():
        output = model.eval()(torch.tensor(x))
    return getattr(output, "logits", output).numpy()


def assert_transformers_agrees(folder, predictions):
    """`predictions` is what `predict` printed. transformers starts from the image files too."""
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    records = [json.loads(line) for line in predictions.splitlines()]
    assert records
    for record in records:
        inputs = processor(Image.open(record["file"]), return_tensors="pt")
        scores = model(**inputs).logits.softmax(1)[0].tolist()
        theirs = {model.config.id2label[index]: score for index, score in enumerate(scores)}
        for ours in record["top"]:
            assert abs(theirs[ours["label"]] - ours["score"]) < 1e-4
