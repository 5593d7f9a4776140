"""On Linux, test_preloaded.py builds a stand-in for Apple's frameworks, and runs the device's tests again over it."""

import os

import mpsnn

on_stand_in = "libstand_in" in os.environ.get("LD_PRELOAD", "")
collect_ignore = ["test_preloaded.py" if "mps" in mpsnn.available_devices() else "test_device.py"]
if not on_stand_in:
    collect_ignore.append("test_calls.py")
