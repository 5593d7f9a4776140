import mpsnn
import pytest


@pytest.fixture(autouse=True)
def _needs_the_device():
    try:
        mpsnn.Graph(mpsnn.NeuronReLUNode(mpsnn.ImageNode("x")), device="cuda")
    except ValueError as error:
        pytest.skip(str(error))
