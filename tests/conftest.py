import mpsnn
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("harness")


def pytest_addoption(parser):
    parser.addoption("--device", action="append", help="test only this device; may be given more than once")


def chosen_devices(config):
    return config.getoption("device") or mpsnn.available_devices()


def pytest_configure(config):
    if missing := set(chosen_devices(config)) - set(mpsnn.available_devices()):
        raise pytest.UsageError(f"--device {min(missing)}: the available devices are {mpsnn.available_devices()}")
    # Importing the harness loads PyTorch, which many tests do not need.
    if config.getoption("device"):
        import harness

        harness.devices = chosen_devices(config)


def pytest_report_header(config):
    return f"devices: {', '.join(chosen_devices(config))}; instruction sets: {', '.join(mpsnn.instruction_sets())}"


def pytest_generate_tests(metafunc):
    """A test that takes `device` runs once for each."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "device" in metafunc.fixturenames and not any("device" in mark.args[0] for mark in marks):
        metafunc.parametrize("device", chosen_devices(metafunc.config))


@pytest.fixture(autouse=True)
def _seeded_weights():
    mpsnn.seed(0)
