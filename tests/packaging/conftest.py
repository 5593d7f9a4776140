import subprocess

import pytest


@pytest.fixture
def shell(tmp_path):
    """Runs a command outside the checkout, and returns what it printed."""

    def run(*command, **options):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
        return done.stdout

    return run
