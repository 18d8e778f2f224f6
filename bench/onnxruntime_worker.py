"""Runs one ONNX model in ONNX Runtime, as a script for an interpreter that has only onnxruntime and onnx.

It saves the model's output and prints a line. It then runs the model once for each line of stdin, and prints a line
after each run.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime import quantization


class _CalibrationData(quantization.CalibrationDataReader):
    def __init__(self, feed: dict[str, Any]) -> None:
        self._feeds = iter([feed])

    def get_next(self) -> Any:
        return next(self._feeds, None)


def _quantize_model(model_path: Path, feed: dict[str, Any]) -> Path:
    quantized_path = model_path.with_suffix(".int8.onnx")
    quantization.quantize_static(
        model_path,
        quantized_path,
        _CalibrationData(feed),
        op_types_to_quantize=["Conv", "Relu"],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )
    return quantized_path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("feed", type=Path, help="An .npz file with the model's inputs.")
    parser.add_argument("output", type=Path, help="An .npy file for the model's output.")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--int8", action="store_true", help="Quantise the model first, calibrated on the feed.")
    arguments = parser.parse_args()

    onnxruntime.disable_telemetry_events()
    feed = dict(np.load(arguments.feed))
    model_path = _quantize_model(arguments.model, feed) if arguments.int8 else arguments.model
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # spinning would slow the next engine
    session = onnxruntime.InferenceSession(model_path, options)
    np.save(arguments.output, session.run(None, feed)[0])
    print("ready", flush=True)
    for _ in sys.stdin:
        session.run(None, feed)
        print("done", flush=True)


if __name__ == "__main__":
    main()
