"""A snapshot from a file instead of from this machine."""

from __future__ import annotations

import json
import pkgutil
import re
from typing import Any

from accelprobe import files, shapes
from accelprobe.collect import smi_text
from accelprobe.collect.shape import Snapshot
from accelprobe.collect.survey import SCHEMA
from accelprobe.errors import InputError

LIMIT_MIB = 64
EXAMPLES = ("singularity-no-nv", "cactus-node", "eight-h100", "driver-mismatch", "docker-no-gpus", "slurm-no-gres")
_SUPPLY = "supply the output of `nvidia-smi -q -x`, or a file from `accelprobe snapshot -o FILE`"
_SNAPSHOT_START = re.compile(r'^[ \t]*\{\s{0,200}"(?:schema|accelprobe)"', re.MULTILINE)
_JSON_START = re.compile(r'^[ \t]*\{\s{0,200}"', re.MULTILINE)


def load(path: files.FilePath) -> Snapshot:
    return parse(files.read_text(path, LIMIT_MIB), files.describe(path))


def example(name: str) -> Snapshot:
    if name not in EXAMPLES:
        raise InputError(f"there is no example {name!r}; choose from {', '.join(EXAMPLES)}")
    return parse((pkgutil.get_data("accelprobe", f"examples/{name}.json") or b"").decode(), name)


def parse(text: str, name: str) -> Snapshot:
    """A snapshot or nvidia-smi's output, with whatever a terminal or a bug report put around it."""
    if not text.strip():
        raise InputError(f"{name} is empty; {_SUPPLY}")
    start = _SNAPSHOT_START.search(text) or (None if "<nvidia_smi_log" in text else _JSON_START.search(text))
    if start:
        return checked(_first_json(text[start.start() :].lstrip(), name), name)
    layer = smi_text.interpret(text)
    if layer is None:
        shown = "NVIDIA-SMI" in text or "NVSMI LOG" in text or smi_text.parse_list(text[:4096])
        what = "holds nvidia-smi's output for people, not its XML" if shown else "is in no format that accelprobe reads"
        raise InputError(f"{name} {what}; {_SUPPLY}")
    if any(card.get("instances") for card in layer.get("cards", [])):
        smi_text.join_list(layer, smi_text.parse_list(text))
    return {"schema": SCHEMA, "platform": "report", "smi": layer}


def _first_json(text: str, name: str) -> Any:
    try:
        return json.JSONDecoder().raw_decode(text)[0]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is damaged or cut short ({error}); {_SUPPLY}") from None


def checked(document: Any, name: str) -> Snapshot:
    if "platform" not in document and document.get("schema", SCHEMA) == SCHEMA:
        raise InputError(f"{name} is JSON but not a snapshot; {_SUPPLY}")
    shapes.require_schema(document, SCHEMA, name)
    shapes.conform(document, Snapshot, name)
    snapshot: Snapshot = document
    return snapshot
