"""Loads NVIDIA's libraries by hand, because only the loader knows why one does not load, and guards nvidia-ml-py.

A missing symbol or an unsupported field then costs that field alone.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from typing import Any

from accelprobe.model import reading
from accelprobe.model.codes import Outcome
from accelprobe.system.worker_main import tell
from accelprobe.vendors.nvidia.codes import CARD_IS_GONE, CudaCode, NvmlCode
from accelprobe.vendors.nvidia.errors import nvml_error

_MOST_MIG_SLOTS = 64
_MOST_PROCESSES = 1 << 16
_PROCESS_LISTS = {"C": "Compute", "G": "Graphics", "M": "MPSCompute"}  # by the letters that nvidia-smi gives them


def load_cuda() -> ctypes.CDLL:
    if sys.platform != "win32":
        return ctypes.CDLL("libcuda.so.1")
    installed = os.path.join(os.environ.get("WINDIR", "C:\\Windows"), "System32", "nvcuda.dll")  # as doctor names it
    return ctypes.CDLL(installed if os.path.exists(installed) else "nvcuda.dll")


def load_nvml(candidates: list[str]) -> ctypes.CDLL:
    for name in candidates[:-1]:
        if os.path.exists(name):
            return ctypes.CDLL(name)
    return ctypes.CDLL(candidates[-1])


def path_of(library: ctypes.CDLL, symbol: str) -> str | None:
    """The file that the loader chose, with links resolved."""
    if sys.platform == "win32" or not hasattr(library, symbol):
        return library._name  # noqa: SLF001  # documented, despite its name
    found = (ctypes.c_char_p * 4)()  # a Dl_info, whose first field is the file name
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "dladdr") or not libc.dladdr(getattr(library, symbol), found) or not found[0]:
        return None
    return os.path.realpath(os.fsdecode(found[0]))


def flush_c_output() -> None:
    if sys.platform != "win32":
        ctypes.CDLL(None).fflush(None)


def dotted(cuda_version: int | None) -> str | None:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}" if cuda_version else None


def report_libcuda() -> None:
    """Whether libcuda loads. Neither loading it nor asking its version initialises CUDA."""
    try:
        cuda = load_cuda()
        version = ctypes.c_int()
        stub = cuda.cuDriverGetVersion(ctypes.byref(version)) == CudaCode.STUB_LIBRARY
    except (OSError, AttributeError) as error:
        tell("libcuda", outcome=Outcome.ABSENT, message=str(error))
    else:
        path = path_of(cuda, "cuInit")
        outcome = Outcome.ABSENT if stub else Outcome.OK
        tell("libcuda", outcome=outcome, stub=stub, path=path, cuda_version=dotted(version.value))


class CardLost(Exception):
    """Its argument is NVML's code."""


def _import_binding() -> Any:
    """NVIDIA's pynvml, passing over any other of that name that stands before it on the path."""
    for _ in range(4):
        spec = next(filter(None, (finder.find_spec("pynvml", None) for finder in sys.meta_path)), None)
        if spec is None:
            break
        origin = spec.origin or next(iter(spec.submodule_search_locations or [""]))
        try:
            import pynvml

            for name in ("_nvmlGetFunctionPointer", "nvmlDeviceGetMigMode", "nvmlLib"):  # only NVIDIA's has all three
                getattr(pynvml, name)
            return pynvml
        except BaseException as error:  # a stranger's module may even call exit()
            tell("nvml", binding_error=f"{origin}: {type(error).__name__}: {error}"[:300])
        sys.modules.pop("pynvml", None)
        holder = max((entry for entry in sys.path if origin.startswith(entry + os.sep)), key=len, default="")
        sys.path[:] = [entry for entry in sys.path if entry != holder]
    return None


def start(libraries: list[str]) -> Nvml | None:
    """Initialises NVML, or reports why not."""
    tell(at="library")
    try:
        library = load_nvml(libraries)
    except OSError as error:
        tell("nvml", outcome=Outcome.ABSENT, message=str(error))
        return None
    tell("nvml", path=path_of(library, "nvmlShutdown"))
    tell(at="binding")
    binding = _import_binding()
    if binding is None:
        tell("nvml", outcome=Outcome.ABSENT, message="nvidia-ml-py is not installed, or does not import")
        return None
    binding.nvmlLib = library
    tell(at="init")
    try:
        binding.nvmlInit()
    except binding.NVMLError as error:
        flush_c_output()
        outcome = Outcome.ABSENT if error.value == NvmlCode.FUNCTION_NOT_FOUND else Outcome.ERROR
        tell("nvml", outcome=outcome, code=error.value)
        return None
    return Nvml(binding)


class Nvml:
    """Makes calls for one card, and gathers their errors."""

    def __init__(self, binding: Any) -> None:
        self.binding = binding
        self.errors: dict[str, str] = {}

    def ask(self, function: str, *arguments: Any) -> Any:
        """The answer, or None."""
        try:
            answer = getattr(self.binding, "nvml" + function)(*arguments)
        except self.binding.NVMLError as error:
            self._failed(function, error.value)
        except (AttributeError, TypeError, ValueError) as error:  # an old binding, or bytes that are no text
            self.errors[function] = type(error).__name__
        else:
            return text(answer) if isinstance(answer, bytes) else answer
        return None

    def _failed(self, function: str, code: int) -> None:
        if code in CARD_IS_GONE:
            raise CardLost(code)
        self.errors[function] = str(code)

    def error_of(self, function: str) -> str:
        code = self.code_of(function)
        return nvml_error(code) if code else self.errors.get(function, "no answer")

    def code_of(self, function: str) -> int | None:
        error = self.errors.get(function, "")
        return int(error) if error.isdigit() else None

    def memory(self, handle: Any) -> dict[str, Any]:
        """Version 1 counts the driver's reserve as used. Version 2 names it, from driver 510."""
        version = getattr(self.binding, "nvmlMemory_v2", None)
        info = (version and self.ask("DeviceGetMemoryInfo", handle, version)) or self.ask("DeviceGetMemoryInfo", handle)
        if not info or not info.total:
            return {"unified": bool(info) or self.code_of("DeviceGetMemoryInfo") == NvmlCode.NOT_SUPPORTED}
        self.errors.pop("DeviceGetMemoryInfo", None)
        return {
            "total_mib": info.total >> 20,
            "free_mib": info.free >> 20 if info.free <= info.total else None,
            "reserved_mib": info.reserved >> 20 if hasattr(info, "reserved") else None,
        }

    def instances(self, handle: Any) -> Iterator[tuple[int, Any]]:
        """Every slot is visited, as a later one may be filled after an empty one."""
        for slot in range(min(self.ask("DeviceGetMaxMigDeviceCount", handle) or 7, _MOST_MIG_SLOTS)):
            if (instance := self.ask("DeviceGetMigDeviceHandleByIndex", handle, slot)) is not None:
                yield slot, instance

    def bad_rows(self, handle: Any) -> tuple[int | None, int | None]:
        """Whether the repair of bad memory is pending, and whether it has failed. Before Ampere pages are retired."""
        rows = self.ask("DeviceGetRemappedRows", handle)
        return (rows[2], rows[3]) if rows else (self.ask("DeviceGetRetiredPagesPendingStatus", handle), None)

    def program(self, pid: int) -> str | None:
        command = self.ask("SystemGetProcessName", pid)
        return reading.name_of(command) if command else None

    def processes(self, handle: Any) -> list[tuple[int, int | None, str]] | None:
        """The id, the MiB and the list's letter, for each entry of the three lists."""
        lists = {kind: self._process_list(handle, name) for kind, name in _PROCESS_LISTS.items()}
        if lists["C"] is None:
            return None
        return [(pid, size, kind) for kind, entries in lists.items() for pid, size in entries or ()]

    def _process_list(self, handle: Any, which: str) -> list[tuple[int, int | None]] | None:
        """The binding knows only the newest form of this call, so it is made here."""
        library, name = self.binding.nvmlLib, f"nvmlDeviceGet{which}RunningProcesses"
        # Version 2 comes first, because some drivers gave version 3 longer entries than the header says.
        for suffix, words in (("_v2", 3), ("_v3", 3), ("", 2)):
            if not hasattr(library, name + suffix):
                continue
            code: int = NvmlCode.INSUFFICIENT_SIZE
            room = 16
            while code == NvmlCode.INSUFFICIENT_SIZE and room <= _MOST_PROCESSES:
                room *= 4
                count, entries = ctypes.c_uint(room), (ctypes.c_ulonglong * (room * 4))()
                code = getattr(library, name + suffix)(handle, ctypes.byref(count), entries)
            if code:
                self._failed(name[4:], code)
                return None
            pairs = (entries[first : first + 2] for first in range(0, min(count.value, room) * words, words))
            return [(pid & 0xFFFFFFFF, None if size >> 60 else size >> 20) for pid, size in pairs]  # all ones: WDDM
        return None


def text(value: str | bytes) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value
