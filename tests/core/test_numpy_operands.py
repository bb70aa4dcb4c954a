import operator

import numpy as np
import pytest

from unitrain.errors import ModelError
from unitrain.graph.function import compile

pytestmark = pytest.mark.only_on("paddle")
LEFT, RIGHT = np.float32([1, 2, 7]), np.float32([3, 2, 2])
OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
]


@pytest.mark.parametrize("left", [LEFT, np.float64(2)])
def test_an_array_may_stand_left_of_a_tensor(backend_name, left):
    functions = [getattr(operator, name) for name in OPERATORS]
    run = compile(lambda x: [each(left, x) for each in functions], backend_name, mode="eager")
    for function, result in zip(functions, run(RIGHT), strict=True):
        np.testing.assert_allclose(result.numpy(), function(left, RIGHT), rtol=1e-6)


@pytest.mark.parametrize("mode", ["graph", "eager"])
@pytest.mark.parametrize("function", [np.exp, np.sum, np.mean])
def test_a_numpy_function_is_refused_by_name(backend_name, function, mode):
    with pytest.raises(ModelError, match=f"NumPy's {function.__name__} got a unitrain tensor"):
        compile(lambda x: function(x), backend_name, mode=mode)(RIGHT)
