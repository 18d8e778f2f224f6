import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

KERNEL_NAMES = {
    "add_change",
    "add_regularizer_gradient",
    "apply_bands",
    "apply_rule",
    "apply_step",
    "average_blocks",
    "evaluate_trial_steps",
    "pack_features",
    "project_direction",
    "reduce_partial_sums",
    "update_multiplicatively",
}
KERNEL_NAMES_BY_TARGET = {"80": KERNEL_NAMES, "90": KERNEL_NAMES | {"convolve_3x3"}}


def test_every_configuration_compiles_without_spills_or_scratch_memory():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_all.py")]
    processes = [
        subprocess.Popen([*command, compute_capability], env=environment, stdout=subprocess.PIPE)
        for compute_capability in KERNEL_NAMES_BY_TARGET
    ]
    outputs = [process.communicate()[0] for process in processes]
    for output, expected_names in zip(outputs, KERNEL_NAMES_BY_TARGET.values(), strict=True):
        usage_by_configuration = json.loads(output)
        assert {configuration.split()[0] for configuration in usage_by_configuration} == expected_names
        for configuration, usage in usage_by_configuration.items():
            assert usage["STACK"] == usage["LOCAL"] == usage["SCRATCH"] == 0, configuration
            if configuration.startswith("apply_bands"):
                # A layout conversion between threads uses shared memory; a reduction needs only one float32 per warp.
                assert usage["SHARED"] <= 16, configuration
