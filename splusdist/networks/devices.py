"""Device selection, compute precision and host-to-device transfers."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch

from splusdist.core.errors import InputError

MAX_COPY_THREADS = 8
MIN_BYTES_PER_COPY_THREAD = 2**23


def select_device(name: str) -> torch.device:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N`; raise InputError if the device is absent."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device_type, _, index = name.partition(":")
    if name != "cpu" and not (device_type == "cuda" and (index or "0").isdigit()):
        raise InputError(f"Unknown device {name!r}: use auto, cpu, cuda or cuda:N.")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"Device {name} was requested, but torch finds {torch.cuda.device_count()} GPUs."
        )
    return torch.device(name)


def select_training_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the hardware supports it; emulation is slower than float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if has_bfloat16 else torch.float32


def select_inference_dtype(device: torch.device) -> torch.dtype:
    """Also allow float16, which needs no loss scaling here, on tensor cores without bfloat16."""
    dtype = select_training_dtype(device)
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
    return torch.float16 if dtype == torch.float32 and has_tensor_cores else dtype


def enable_autocast(device: torch.device) -> torch.autocast:
    """Return a bfloat16 autocast context, which is disabled without hardware support."""
    return torch.autocast(
        device.type, torch.bfloat16, select_training_dtype(device) == torch.bfloat16
    )


def upload_rows(array: np.ndarray, rows: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy `array[rows]`, which is float32, to `device`.

    A CUDA copy uses a separate stream, so it overlaps the computation on the previous batch.
    """
    if device.type != "cuda":
        return torch.from_numpy(array[rows])
    pinned = torch.empty(len(rows), *array.shape[1:], pin_memory=True)
    gather_rows(array, rows, pinned.numpy())
    with torch.cuda.stream(_get_upload_stream(device)):
        batch = pinned.to(device)  # synchronises this stream only
    batch.record_stream(torch.cuda.default_stream(device))  # prevents early reuse of its memory
    return batch


def gather_rows(array: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Write `array[rows]` to `out`, in several threads if `out` is large."""

    def copy_rows(indices: range) -> None:
        for index in indices:
            out[index] = array[rows[index]]

    thread_count = min(MAX_COPY_THREADS, out.nbytes // MIN_BYTES_PER_COPY_THREAD)
    if thread_count < 2:
        out[:] = array[rows]
        return
    partitions = [range(start, len(rows), thread_count) for start in range(thread_count)]
    with ThreadPoolExecutor(thread_count) as executor:
        list(executor.map(copy_rows, partitions))


@cache
def _get_upload_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """Yield `items`, computing each in a thread while the caller processes the previous one."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item
