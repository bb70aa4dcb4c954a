import numpy as np
import pytest

from tests.models.helpers import assert_same_state, images, logits_on_host
from unitrain.errors import CheckpointError
from unitrain.models import read_weights, write_weights
from unitrain.models.formats.ckpt import encode_ckpt, read_ckpt
from unitrain.models.vision.resnet import SAME_POOLING

on_mindspore = pytest.mark.parametrize("backend_name", ["mindspore"], indirect=True)


@pytest.fixture
def mindspore(backend):
    import mindspore

    return mindspore


def resnet18_with_mindcvs_names(nn):
    """The attribute names and the pooling are those of MindCV 0.3.0."""

    def conv(in_channels, out_channels, size, stride):
        return nn.Conv2d(in_channels, out_channels, size, stride, "pad", size // 2)

    class Block(nn.Cell):
        def __init__(self, in_channels, width):
            super().__init__()
            stride = width // in_channels
            self.conv1, self.bn1 = conv(in_channels, width, 3, stride), nn.BatchNorm2d(width)
            self.conv2, self.bn2 = conv(width, width, 3, 1), nn.BatchNorm2d(width)
            self.relu = nn.ReLU()
            self.down_sample = (
                nn.SequentialCell(conv(in_channels, width, 1, 2), nn.BatchNorm2d(width))
                if stride == 2
                else nn.Identity()
            )

        def construct(self, x):
            y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
            return self.relu(y + self.down_sample(x))

    class Network(nn.Cell):
        def __init__(self):
            super().__init__()
            self.conv1, self.bn1, self.relu = conv(3, 64, 7, 2), nn.BatchNorm2d(64), nn.ReLU()
            self.max_pool = nn.MaxPool2d(3, 2, pad_mode="same")
            self.layer1, self.layer2, self.layer3, self.layer4 = (
                nn.SequentialCell(Block(max(64, width // 2), width), Block(width, width))
                for width in (64, 128, 256, 512)
            )
            self.classifier = nn.Dense(512, 10)

        def construct(self, x):
            x = self.max_pool(self.relu(self.bn1(self.conv1(x))))
            x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
            return self.classifier(x.mean((2, 3)))

    return Network().set_train(False)


@on_mindspore
def test_weights_go_to_mindspore_and_come_back_with_its_logits(mindspore, resnet18_state, tmp_path):
    ours, theirs = str(tmp_path / "ours.ckpt"), str(tmp_path / "theirs.ckpt")
    network = resnet18_with_mindcvs_names(mindspore.nn)

    write_weights(resnet18_state, ours)
    left_over = mindspore.load_param_into_net(network, mindspore.load_checkpoint(ours), True)
    mindspore.save_checkpoint(network, theirs)
    weights = read_weights(theirs)

    assert left_over == ([], [])
    assert_same_state(weights.state, resnet18_state | {SAME_POOLING: np.ones(1)})
    # The pooling sees an even and an odd side, which "same" pads differently.
    x = images(2, 3, 36, 34)
    expected = network(mindspore.Tensor(x)).asnumpy()
    np.testing.assert_allclose(logits_on_host(weights, x), expected, rtol=0, atol=1e-4)


@on_mindspore
def test_training_state_is_left_out_with_a_note(mindspore, tmp_path, caplog):
    path, value = str(tmp_path / "a.ckpt"), mindspore.Tensor([[1.5, -2]], mindspore.float16)
    entries = [
        {"name": f"{prefix}conv1.weight", "data": value} for prefix in ("", "moments.", "ema.")
    ]
    mindspore.save_checkpoint(entries, path, append_dict={"epoch_num": 3, "remark": "text"})

    state = read_weights(path).state

    assert state.keys() == {"conv1.weight", SAME_POOLING}
    assert state["conv1.weight"].tolist() == [[1.5, -2]]
    assert "training state: ema, epoch_num, moments." in caplog.text


@on_mindspore
def test_mindspores_checksum_is_checked(mindspore, tmp_path):
    path = tmp_path / "a.ckpt"
    entries = [{"name": "a.weight", "data": mindspore.Tensor(np.ones(64, np.float32))}]
    mindspore.save_checkpoint(entries, str(path), crc_check=True)
    assert read_ckpt(path)["a.weight"].sum() == 64

    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)
    with pytest.raises(CheckpointError, match="checksum is wrong"):
        read_ckpt(path)


def test_a_tensor_in_several_entries_is_joined(tmp_path):
    path = tmp_path / "a.ckpt"
    pieces = encode_ckpt({"a": np.array([1, 2])}) + encode_ckpt({"a": np.array([3, 4])})
    # Each piece carries the shape of the whole.
    path.write_bytes(pieces.replace(b"\x08\x02", b"\x08\x04"))
    assert read_ckpt(path)["a"].tolist() == [1, 2, 3, 4]
