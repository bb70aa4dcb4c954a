"""The model, the targets, the loss and the score, each against a reference of its own."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.detection.scenes import Picture, Tiny, coco_document, load, write_coco
from unitrain import Detection, DetectionConfig, TrainStep, compile, ops, optim
from unitrain.errors import DataError, ShapeError
from unitrain.graph.executor import on_host
from unitrain.models import ModelConfig, build_model
from unitrain.models.vision.coco import COCO_ANCHORS
from unitrain.tasks import fit_anchors
from unitrain.tasks.detection.grid import Grid
from unitrain.tasks.detection.scoring import average_precisions, coco_results
from unitrain.tasks.detection.suppression import suppress

HEIGHT, WIDTH = 64, 96
SLOTS = [
    (stride, COCO_ANCHORS[3 * level + anchor], column, row)
    for level, stride in enumerate((8, 16, 32))
    for anchor in range(3)
    for row in range(HEIGHT // stride)
    for column in range(WIDTH // stride)
]


def sample(boxes=(), labels=(), **others):
    image = np.random.default_rng(len(boxes)).random((3, HEIGHT, WIDTH), np.float32)
    return {"image": image, "boxes": boxes, "labels": labels, **others}


@pytest.mark.parametrize(
    ("config", "count"),
    [
        (ModelConfig("yolov5n"), 1_872_157),
        (ModelConfig("yolov5s"), 7_235_389),
        (ModelConfig("yolov5m"), 21_190_557),
        (ModelConfig("yolov5s", depth=0.67, width=0.75), 21_190_557),
    ],
)
def test_parameter_count_is_the_published_one(config, count):
    model = build_model(config, num_classes=80, input_shape=(3, 640, 640))
    assert sum(parameter.size for parameter in model.parameters().values()) == count


def test_each_slot_decodes_from_its_own_cell_and_anchor():
    rng = np.random.default_rng(0)
    maps = [rng.normal(size=(1, 21, HEIGHT // s, WIDTH // s)).astype("f4") for s in (8, 16, 32)]
    outputs = on_host(lambda *maps: Grid(HEIGHT, WIDTH, COCO_ANCHORS).decode(maps, 2))(*maps)
    boxes, objects, kinds = (x.numpy()[0] for x in outputs.values())
    for slot, (stride, anchor, column, row) in enumerate(SLOTS):
        level, first = (8, 16, 32).index(stride), COCO_ANCHORS.index(anchor) % 3 * 7
        raw = maps[level][0, first : first + 7, row, column]
        twice = 2 / (1 + np.exp(-raw[:4]))
        centre, size = (twice[:2] - 0.5 + (column, row)) * stride, twice[2:] ** 2 * anchor
        np.testing.assert_allclose(boxes[slot], [*centre - size / 2, *centre + size / 2], atol=1e-3)
        assert [objects[slot], *kinds[slot]] == raw[4:].tolist()


def test_a_box_takes_three_cells_of_each_anchor_that_reaches_it():
    slots, _ = Grid(HEIGHT, WIDTH, COCO_ANCHORS).assign(np.array([[22, 18, 30, 26.0]]), 100)
    cells = {(3, 2), (2, 2), (3, 3)}
    assert {SLOTS[slot] for slot in slots} == {(8, a, *c) for a in COCO_ANCHORS[:2] for c in cells}
    assert SLOTS[slots[0]] == (8, (10, 13), 3, 2)


@given(st.lists(st.tuples(*[st.floats(0, 1)] * 4), max_size=12), st.integers(12, 400))
def test_every_target_is_within_its_slots_reach_and_room_goes_to_first_choices(shares, room):
    corners = np.reshape(shares, (-1, 2, 2)) * (WIDTH - 1, HEIGHT - 1)
    boxes = np.hstack([corners.min(1), corners.max(1) + 1])
    grid = Grid(HEIGHT, WIDTH, COCO_ANCHORS)
    slots, owners = grid.assign(boxes, room)
    assert len(set(slots)) == len(slots) <= room
    for slot, box in zip(slots, boxes[owners], strict=True):
        stride, _, *cell = SLOTS[slot]
        assert np.abs((box[:2] + box[2:]) / 2 / stride - cell - 0.5).max() <= 1
    first_choices = {grid.assign(box[None], 1)[0][0] for box in boxes}
    assert first_choices <= set(slots)


def reference_ciou(a, b):
    (aw, ah), (bw, bh) = a[2:] - a[:2], b[2:] - b[:2]
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    iou = shared / (aw * ah + bw * bh - shared)
    distance = math.dist(a[:2] + a[2:], b[:2] + b[2:]) / 2
    diagonal = math.dist(np.minimum(a[:2], b[:2]), np.maximum(a[2:], b[2:]))
    v = 4 / math.pi**2 * (math.atan(bw / bh) - math.atan(aw / ah)) ** 2
    return iou - (distance / diagonal) ** 2 - v * v / (1 - iou + v)


@pytest.mark.slow_on("mindspore")
def test_the_loss_is_its_definition(backend, mode):
    rng, task, count = np.random.default_rng(0), Detection("abc"), len(SLOTS)
    truth = [[10, 10, 40, 50], [50, 5, 90, 30], [0, 0, 60, 60]], [2, 0, 1]
    batch = task.collate([sample(*truth, crowd=[0, 0, 1]), sample()])
    corners = rng.uniform(0, 50, (2, count, 2))
    outputs = {
        "boxes": np.concatenate([corners, corners + rng.uniform(5, 60, corners.shape)], 2),
        "object_logits": rng.normal(size=(2, count)),
        "class_logits": rng.normal(size=(2, count, 3)),
    }

    def cross_entropy(logits, targets):
        p = 1 / (1 + np.exp(-logits))
        return -(targets * np.log(p) + (1 - targets) * np.log(1 - p)).sum()

    wanted, terms = np.zeros((2, count)), []
    for slot, owner in zip(
        *Grid(HEIGHT, WIDTH, COCO_ANCHORS).assign(np.array(truth[0][:2]), 999), strict=True
    ):
        ciou = reference_ciou(outputs["boxes"][0, slot], np.array(truth[0][owner]))
        wanted[0, slot] = max(ciou, 0)
        wrong = cross_entropy(outputs["class_logits"][0, slot], np.eye(3)[truth[1][owner]])
        terms.append(9.6 * (1 - ciou) + 1.2 * wrong)
    expected = np.mean(terms) + 0.015 * cross_entropy(outputs["object_logits"], wanted)
    loss = compile(lambda **arrays: task.loss(arrays, arrays)[0], backend, mode)
    assert loss(**outputs, **batch).item() == pytest.approx(expected, rel=2e-5)


@pytest.mark.slow_on("mindspore")
def test_a_batch_with_no_objects_trains_the_background(backend, mode):
    task = Detection("abc")
    step = TrainStep(Tiny(), task, optim.SGD(lr=0.01), backend, mode=mode)
    batch = task.collate([sample(), sample()])
    first, second = step(batch), step(batch)
    assert first.updated
    assert 0 < second.loss.item() < first.loss.item()
    crowded = task.collate([sample([[1, 1, 30, 30]] * 9, [0] * 9), sample()])
    assert {n: x.shape for n, x in crowded.items()} == {n: x.shape for n, x in batch.items()}


def test_perfect_boxes_score_one_and_none_score_zero():
    made = [
        Picture("shelf_a.jpg", (200, 100), [[10, 10, 60, 80, 0], [100, 20, 190, 90, 2]]),
        Picture("0007.jpg", (60, 120), [[5, 5, 25, 30, 1], [0, 60, 60, 120, 1]]),
        Picture("empty.jpg", (50, 50), []),
    ]
    document = coco_document(made)
    for entry in (*document["images"], *document["annotations"]):
        key = "image_id" if "bbox" in entry else "id"
        entry[key] = {100: 501, 99: 3, 98: 40}[entry[key]]
    document["annotations"][3]["iscrowd"] = 1
    write_coco(Path("data"), "train", made, document)
    data = load("coco", "data", val_fraction=0)
    task, samples = Detection(data.classes), [data.val[index] for index in range(3)]
    batch = task.collate(samples)
    outputs = {
        "boxes": np.tile([0, 0, 9, 9.0], (3, 2, 1)),
        "object_logits": np.full((3, 2), -30.0),
        "class_logits": np.full((3, 2, 3), -30.0),
    }
    assert task.metrics(task.tally(outputs, batch))["map50"] == 0
    for row, each in enumerate(samples[:2]):
        outputs["boxes"][row], outputs["object_logits"][row] = each["boxes"], 9
        outputs["class_logits"][row, [0, 1], each["labels"]] = 9
    # One of the crowd's many objects, which must not count as a false alarm.
    outputs["boxes"][1, 1] += [2, 2, -20, -20]
    outputs["object_logits"][1, 1] = 20
    tallies = task.tally(outputs, batch)
    assert task.metrics(tallies) == {
        **dict.fromkeys(("map", "map50", "map75"), pytest.approx(1)),
        "per_class": pytest.approx([1, 1, 1]),
    }
    results = coco_results(tallies["found"], tallies["rows"][0], data.val, data.classes)
    assert [(r["image_id"], r["category_id"]) for r in results] == [
        (501, 2),
        (501, 90),
        (3, 17),
        (3, 17),
    ]
    assert results[1]["bbox"] == [100, 20, 90, 70]


def test_average_precision_is_the_one_worked_out_by_hand():
    truth = np.array([[0, 0, 10, 10, 0, 0], [20, 0, 30, 10, 0, 0], [50, 0, 60, 10, 2, 0.0]])
    found = np.array(
        [
            [50, 0, 60, 10, 0.95, 0],  # It finds the difficult box.
            [0, 0, 10, 10, 0.9, 0],
            [52, 2, 54, 4, 0.8, 0],  # Inside that box, which is no crowd.
            [20, 0, 30, 6.2, 0.7, 0],
        ]
    )
    metrics = average_precisions([found], [truth], 2)
    # Precision is read at 101 recalls: 1 up to a half, and 2/3 beyond.
    assert metrics["map50"] == pytest.approx((51 + 50 * 2 / 3) / 101)
    assert metrics["map75"] == pytest.approx(51 / 101)
    assert metrics["per_class"] == [pytest.approx(0.3 * metrics["map50"] + 0.7 * 51 / 101), None]


def test_equal_scores_rank_alike_in_any_order_of_the_images():
    found = [np.array([[0, 0, 10, 10, 0.5, 0.0]])] * 2
    truths = [np.array([[0, 0, 10, 10, 0, 0.0]]), np.zeros((0, 6))]
    assert average_precisions(found, truths, 1) == average_precisions(found, truths[::-1], 1)


def test_a_suppressed_box_suppresses_no_other():
    boxes = np.array([[x, 0, x + 10, 10] for x in (0, 2, 4, 0, 50)])
    assert suppress(boxes, np.array([0, 0, 0, 1, 0]), 0.6, 9) == [0, 2, 3, 4]
    assert suppress(boxes, np.zeros(5), 0.6, 2) == [0, 2]


def test_anchors_find_the_sizes_in_the_data():
    sizes = [(4.0 * 1.5**n, 6.0 * 1.5**n) for n in range(9)]
    dataset = [sample([[0, 0, w * f, h / f] for w, h in sizes], [0] * 9) for f in (0.95, 1 / 0.95)]
    np.testing.assert_allclose(fit_anchors(dataset), sizes, atol=0.06)
    assert fit_anchors([sample([[0, 0, 5, 7]], [0])]) == ((5, 7),) * 9


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (sample([[0, 0, 5, 5]], [3]), "label 3, but there are 3"),
        (sample([[10, 10, 5, 5]], [0]), "is empty"),
        (sample([[0, 0, 5, 5]] * 3, [0] * 3), "max_targets=3"),
        (sample([[0, 0, 5, 5]], [0, 1]), "do not make a batch"),
        ((np.zeros((3, 32, 32)), 1), "do not make a batch"),
    ],
)
def test_a_bad_sample_is_refused(bad, message):
    with pytest.raises(DataError, match=message):
        Detection("abc", config=DetectionConfig(max_targets=2)).collate([bad])


def test_a_model_for_other_classes_is_refused():
    model = Tiny().init(0).eval()
    with pytest.raises(ShapeError, match=r"3 x \(5 \+ 2 classes\)"):
        on_host(lambda: Detection("ab").predict(model, {"image": ops.zeros((1, 3, 32, 32))}))()
