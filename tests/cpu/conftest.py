import harness
import pytest


@pytest.fixture(autouse=True)
def _only_the_cpu(monkeypatch):
    """These sizes are chosen to reach the CPU device's own paths, and would only slow the others."""
    monkeypatch.setattr(harness, "devices", ["cpu"])
