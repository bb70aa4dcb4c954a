"""A segmentation model through every command."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

from tests.segmentation.scenes import GREYS, labels, picture, save, write_split
from tests.toys import assert_same_run, summary_of
from unitrain.cli import main

pytestmark = pytest.mark.only_on("paddle")

# Larger than a tile, smaller, and both.
VAL = [labels(seed, size) for seed, size in enumerate([(50, 70), (12, 18), (14, 60)], start=9)]
TINY = "model._target_=tests.segmentation.scenes.Tiny"
NAMES = "data.mask_names=[ground,grass,brick]"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rectangles")
    write_split(folder, "train", [labels(seed) for seed in range(4)])
    write_split(folder, "val", VAL)
    return folder


@pytest.fixture(scope="module")
def words(backend_name, root):
    data = "data=masks", f"data.root={root}", "data.size=24", "data.batch_size=4"
    return *data, f"backend={backend_name}", "checkpoint.every_epochs=50", "train.validate_every=50"


@pytest.fixture(scope="module")
def run(words, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert main([*words, TINY, NAMES, "optimizer.lr=0.05", "train.epochs=10", f"out={folder}"]) == 0
    return folder


def ious_of(folder):
    masks = [np.asarray(Image.open(Path(folder, f"{n}.png"))).ravel() for n in range(len(VAL))]
    truth = GREYS[np.concatenate([found.ravel() for found in VAL])]
    return jaccard_score(truth, np.concatenate(masks), average=None).tolist()


def ious_in(val):
    return [figures["iou"] for figures in val["by_class"].values()]


def test_it_learns_and_the_report_shows_it(run):
    val, page = summary_of(run)["val"], (run / "report.html").read_text()
    assert (list(val["by_class"]), val["count"]) == (["ground", "grass", "brick"], 3)
    assert val["miou"] > 0.85
    pixels = np.bincount(np.concatenate([found.ravel() for found in VAL]))
    assert [figures["pixels"] for figures in val["by_class"].values()] == pixels.tolist()
    assert "Overlays" in page
    assert f"{val['by_class']['brick']['iou']:.4f}" in page


def test_predict_in_the_current_folder_passes_over_its_own_masks(cli, run, backend_name):
    save("photo.png", picture(labels()))
    for _ in range(2):
        out = cli("predict", f"run={run}", f"backend={backend_name}", "input=.").out
        assert [json.loads(line)["file"] for line in out.splitlines()] == ["photo.png"]


def test_validation_scores_the_masks_that_predict_writes(cli, run, root, backend_name):
    source = f"run={run}", f"backend={backend_name}"
    out = cli("predict", *source, f"input={root}/images/val", "pictures=drawn").out
    val = summary_of(run)["val"]
    assert ious_of("predicted_masks") == ious_in(val)
    first = json.loads(out.splitlines()[0])
    mask = np.asarray(Image.open(first["mask"]))
    assert first["shares"]["grass"] == pytest.approx(np.mean(mask == 127), abs=1e-6)
    assert Image.open("drawn/0.png.overlay.jpg").size == (70, 50)
    assert f"{ious_in(val)[2]:.4f}  brick" in cli("eval", *source, "output=val.json").out
    assert json.loads(Path("val.json").read_text()) == val


def test_predict_replaces_no_true_mask_and_none_of_its_own_run(cli, run, root, backend_name):
    source, before = (
        (f"run={run}", f"backend={backend_name}"),
        (root / "masks/val/0.png").read_bytes(),
    )
    refusal = cli("predict", *source, f"input={root}/images/val", f"masks={root}/masks/val", code=2)
    assert "may be a true mask" in refusal.err
    assert (root / "masks/val/0.png").read_bytes() == before
    save("photos/a.jpg", picture(VAL[1]))
    save("photos/a.png", picture(VAL[2]))
    for _ in range(2):
        cli("predict", *source, "input=photos", "masks=made")
    assert {x.name: Image.open(x).width for x in Path("made").iterdir()} == {
        "a.png": 18,
        "a.png.png": 60,
    }


def test_an_export_has_the_coding_and_gives_the_runs_masks(cli, run, root):
    cli("export", f"run={run}", "output=model.onnx", "export.softmax=true", "export.normalise=true")
    cli("predict", "artifact=model.onnx", f"input={root}/images/val", "masks=made")
    cli("eval", "artifact=model.onnx", "output=val.json")
    val = json.loads(Path("val.json").read_text())
    assert (
        ious_of("made") == ious_in(val) == pytest.approx(ious_in(summary_of(run)["val"]), abs=1e-3)
    )
    assert val["loss"] == pytest.approx(summary_of(run)["val"]["loss"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("resize", ["squash", "letterbox"])
def test_resized_images_are_scored_at_their_own_resolution(cli, words, root, resize, backend_name):
    cli(*words, TINY, f"data.resize={resize}", "optimizer.lr=0.05", "train.epochs=30", "out=run")
    cli("predict", "run=run", f"backend={backend_name}", f"input={root}/images/val")
    val = summary_of(Path("run"))["val"]
    assert ious_of("predicted_masks") == ious_in(val)
    assert val["miou"] > 0.7


@pytest.mark.slow
def test_a_u_net_resumes_exports_compares_and_is_trained_further(cli, words, root, backend_name):
    unet = (
        *words,
        "model=resnet18",
        "model.decoder=[8]",
        NAMES,
        "train.class_weights=balanced",
    )
    cli(*unet, "train.epochs=2", "out=whole")
    cli(*unet, "train.epochs=2", "train.stop_after=3", "out=parts")
    cli(*unet, "train.epochs=2", "out=parts")
    assert_same_run(Path("parts"), Path("whole"))
    cli("export", "run=whole", "export.format=paddle")
    cli("compare", "run=whole", f"a={backend_name}", f"b={backend_name}:eager")
    said = cli(*words, "model.pretrained=whole", "train.stop_after=1", "out=further")
    assert "reset" not in said.err
    assert summary_of(Path("further"))["classes"] == ["ground", "grass", "brick"]


def save_segformer(folder, kind):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {
        "depths": [1, 1],
        "hidden_sizes": [8, 8],
        "num_attention_heads": [1, 2],
        "sr_ratios": [2, 1],
    }
    stages = {
        "num_encoder_blocks": 2,
        "patch_sizes": [7, 3],
        "strides": [4, 2],
        "mlp_ratios": [1, 1],
    }
    names = dict(enumerate(["sky", "road", "tree", "car"]))
    config = transformers.SegformerConfig(
        **sizes, **stages, decoder_hidden_size=8, id2label=names, initializer_range=0.3
    )
    model = getattr(transformers, kind)(config).eval()
    model.save_pretrained(folder)
    processor = {
        "image_processor_type": "SegformerImageProcessor",
        "size": {"height": 32, "width": 32},
    }
    Path(folder, "preprocessor_config.json").write_text(json.dumps(processor))
    return model


@pytest.mark.slow
def test_a_model_of_transformers_predicts_as_it_does_there_and_learns_other_classes(
    cli, words, backend_name
):
    import torch
    import transformers

    model = save_segformer("hub", "SegformerForSemanticSegmentation")
    save("photo.png", picture(labels(0, (32, 32))))
    processor = transformers.AutoImageProcessor.from_pretrained("hub", backend="pil")
    with torch.no_grad():
        outputs = model(**processor(Image.open("photo.png"), return_tensors="pt"))
    (expected,) = processor.post_process_semantic_segmentation(outputs, [(32, 32)])
    cli("predict", "model.pretrained=hub", "input=photo.png", f"backend={backend_name}")
    assert len(expected.unique()) > 1
    np.testing.assert_array_equal(Image.open("predicted_masks/photo.png"), expected)
    said = cli(*words, "model.pretrained=hub", "train.epochs=1", "out=run")
    assert "has 4 classes, and the model has 3, so the head is reset" in said.err
    cli("export", "run=run", "export.format=hf", "output=back")
    back = transformers.AutoModelForSemanticSegmentation.from_pretrained("back")
    assert list(back.config.id2label.values()) == ["0", "127", "255"]


@pytest.mark.slow
def test_a_classifier_of_transformers_gets_its_familys_decoder(cli, words):
    save_segformer("hub", "SegformerForImageClassification")
    cli(*words, "model.pretrained=hub", "train.epochs=1", "out=run")
    assert summary_of(Path("run"))["val"]["count"] == 3
