"""Fashion-MNIST (Zalando Research, MIT licence), and the part of it that ships with unitrain."""

from dataclasses import replace
from pathlib import Path

from unitrain.data.images.examples import Collection
from unitrain.data.images.formats.idx import read_idx
from unitrain.data.root import DataRoot
from unitrain.utils.cache import download

SAMPLE = Path(__file__).parents[1] / "sample"
DEBIAN_COPY = Path("/usr/share/datasets/fashion-mnist")
URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
# Of Zalando's files. Debian compressed its copies again, so theirs differ.
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": (
        "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
    ),
    "train-labels-idx1-ubyte.gz": (
        "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
    ),
    "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}
CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


def find_fashion_mnist() -> Path:
    """Return the folder of Debian's copy, or else of a download."""
    if all((DEBIAN_COPY / name).is_file() for name in CHECKSUMS):
        return DEBIAN_COPY
    files = [
        download(f"{URL}/{name}", f"fashion_mnist/{name}", checksum)
        for name, checksum in CHECKSUMS.items()
    ]
    return files[0].parent


def read_fashion_mnist(root: DataRoot, max_bytes: float) -> Collection:
    return replace(read_idx(root, max_bytes), classes=CLASSES)
