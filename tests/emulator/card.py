"""JAX's CPU devices as NVIDIA cards. Only the launch itself is replaced; all of cajax's own host code runs."""

import contextlib
import functools
import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import numpy as np
from jax import lax

from cajax._simulation.engines import choice
from cajax._simulation.engines.tiles import Tiles
from emulator.warps import Emulated

LAUNCH = {"name", "kernel_type", "kernel_data", "shared_mem_bytes"}
LAUNCH |= {f"{level}_{axis}" for level in ("grid", "block") for axis in "xyz"}
# XLA's threads flush subnormal numbers to zero, and pass that on to any that they start. A card does not flush them.
_card = ThreadPoolExecutor(1)
_card.submit(int)


@functools.cache
def kernel_of(ptx):
    return Emulated(ptx)


@contextlib.contextmanager
def emulated_card(capability=(9, 0)):
    with (
        mock.patch.object(jax.ffi, "ffi_call", _ffi_call),
        mock.patch.object(choice, "on_cpu", lambda: jax.default_device.value == "cpu"),
        mock.patch.object(choice, "capability", lambda _: capability),
        mock.patch.object(Tiles, "on_accelerator", True),
    ):
        yield


def _ffi_call(target, shapes, *, custom_call_api_version, legacy_backend_config):
    """What XLA's `EmitPtxCustomKernelThunk` and `CustomKernelThunk` do, with results that start as rubbish."""
    config = {
        key: text or int(number)
        for key, text, number in re.findall(r'(\w+) = (?:"([^"]+)"|(\d+))', legacy_backend_config)
    }
    assert target == "__gpu$xla.gpu.ptx" and set(config) == LAUNCH and config["kernel_type"] == "ptx"
    assert {config[f"{level}_{axis}"] for level in ("grid", "block") for axis in "yz"} == {1}
    assert 0 < config["block_x"] <= 1024 and 0 < config["grid_x"] < 2**31
    ptx = re.sub(r"\\([0-9A-F]{2})", lambda found: chr(int(found[1], 16)), config["kernel_data"])
    assert f".entry {config['name']}(" in ptx
    as_bytes = [jax.eval_shape(_to_bytes, shape) for shape in shapes]

    def launch(*operands):
        results = [np.full(shape.shape, 255, np.uint8) for shape in as_bytes]
        arguments = list(map(np.array, operands)), results, config["grid_x"], config["block_x"]
        _card.submit(lambda: kernel_of(ptx).launch(*arguments)).result()
        return results

    def call(*operands):  # as bytes, since the callback's thread may not have 64-bit types
        results = jax.pure_callback(launch, as_bytes, *map(_to_bytes, operands))
        return [_from_bytes(result, shape.dtype) for result, shape in zip(results, shapes, strict=True)]

    return call


def _to_bytes(array):
    return array.astype(np.uint8) if array.dtype == bool else lax.bitcast_convert_type(array, np.uint8)


def _from_bytes(array, dtype):
    return array != 0 if dtype == np.bool_ else lax.bitcast_convert_type(array, dtype)
