import operator
from functools import partial

import mpsnn
import numpy as np
import pytest
import torch
from harness import check, normal, to_torch, uniform, weights
from hypothesis import given
from hypothesis import strategies as st

SHAPE = (2, 7, 5, 13)
each_node = pytest.mark.parametrize(
    ("node", "function"),
    [
        (mpsnn.AdditionNode, torch.add),
        (mpsnn.SubtractionNode, torch.sub),
        (mpsnn.MultiplicationNode, torch.mul),
        (mpsnn.DivisionNode, torch.div),
        (mpsnn.MinimumNode, torch.minimum),
        (mpsnn.MaximumNode, torch.maximum),
    ],
)


@each_node
@pytest.mark.parametrize("other", [SHAPE, (1, 1, 1, 13), (2, 1, 1, 13), (2, 7, 5, 1), (1, 7, 1, 13), (1, 1, 1, 1)])
def test_broadcasting(node, function, other):
    check(node, function, SHAPE, uniform(0.5, 2, *other))
    check(node, function, normal(*other), uniform(-2, -0.1, *SHAPE))


@given(st.lists(st.tuples(st.integers(2, 19), st.sampled_from(["both", "first", "second"])), min_size=4, max_size=4))
def test_any_broadcast(axes):
    first, second = (tuple(size if who in {"both", own} else 1 for size, who in axes) for own in ("first", "second"))
    check(mpsnn.MultiplicationNode, torch.mul, first, second)


@each_node
def test_scales_bias_and_clamps(node, function):
    check(
        partial(node, primary_scale=2, secondary_scale=-0.5, bias=0.25, minimum_value=-1.5, maximum_value=2),
        lambda a, b: (function(2 * a, -0.5 * b) + 0.25).clamp(-1.5, 2),
        SHAPE,
        uniform(0.5, 2, *SHAPE),
    )


@pytest.mark.parametrize(("stride", "axis"), [("pixels_y", 2), ("pixels_x", 3), ("feature_channels", 1)])
def test_a_stride_of_zero_repeats_the_first_index(stride, axis):
    primary, secondary = ({f"{side}_stride_in_{stride}": 0} for side in ("primary", "secondary"))
    check(partial(mpsnn.MultiplicationNode, **primary), lambda a, b: a.narrow(axis, 0, 1) * b, SHAPE, SHAPE)
    check(partial(mpsnn.SubtractionNode, **secondary), lambda a, b: a - b.narrow(axis, 0, 1), SHAPE, SHAPE)


@pytest.mark.parametrize(
    ("comparison", "function"),
    list(zip(mpsnn.ComparisonType, [torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge], strict=True)),
)
def test_comparison(comparison, function):
    a, b = normal(*SHAPE).round(), normal(*SHAPE, seed=1).round()
    a[0, 0, 0, 0] = np.nan
    check(partial(mpsnn.ComparisonNode, comparison_type=comparison), function, a, b, gradients=False)


def test_operators():
    def formula(x, y):
        return (1 - x) * -y / 4 + 3 / (2 + y * y) - 0.5 * x

    check(formula, formula, SHAPE, SHAPE)


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_constants_for_each_channel(function):
    constant, x = uniform(1, 2, 13), uniform(1, 2, *SHAPE)
    tensor = to_torch(constant)[:, None, None]
    check(lambda x: function(x, constant), lambda x: function(x, tensor), x)
    check(lambda x: function(constant, x), lambda x: function(tensor, x), x)


def test_a_trained_constant():
    check(lambda x, w: x * mpsnn.ConstantNode(w), torch.mul, SHAPE, weights(1, 7, 5, 13))


def test_a_chain_longer_than_one_fused_step():
    def chain(x, y):
        for _ in range(40):
            x, y = x * 0.9 + y * 0.1, y - x * 0.05
        return x * y

    check(chain, chain, SHAPE, SHAPE)


def test_overflow_is_not_clamped_away():
    x = np.float32([np.inf, -np.inf, np.nan, 1]).reshape(1, 1, 1, 4)
    check(mpsnn.AdditionNode, torch.add, x, x, gradients=False)
