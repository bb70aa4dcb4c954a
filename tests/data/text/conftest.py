import pytest

from tests.data.text.helpers import write_tokenizer
from unitrain.data.text import Tokenizer


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """A byte-level tokenizer with no chat template."""
    folder = tmp_path_factory.mktemp("tokenizer")
    return write_tokenizer(folder, "bytes", "gpt2", bos_token="<s>", eos_token="</s>")


@pytest.fixture(scope="session")
def tokenizer(model_folder):
    return Tokenizer.from_folder(model_folder)


@pytest.fixture(scope="session")
def chatml(tokenizer):
    return tokenizer.with_chat_template("chatml")
