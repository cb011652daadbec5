"""Runs ezkl on a whole model, through its Python API. Call the functions that use ezkl in a child process."""

import asyncio
import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.options import VISIBILITY


@dataclass(frozen=True)
class Witness:
    """What we read from one of ezkl's witnesses: the outputs, and the least and the largest argument of any lookup."""

    outputs: list[Any]  # flat, in the model's order
    lookup_range: tuple[int, int]


def input_json(samples: Sequence[Tensors]) -> str:
    """Return the text of ezkl's input.json: one flat list per input, in which several samples follow each other."""
    columns = [
        np.concatenate([np.ravel(feeds[name] * 1) for feeds in samples]).tolist() for name in samples[0]
    ]
    return json.dumps({"input_data": columns}) + "\n"


def run(function: str, *arguments: object) -> None:
    """Call a function of ezkl's by name, and raise an error if it fails. Some report that only by returning False."""
    import ezkl

    if getattr(ezkl, function)(*arguments) is False:
        raise RuntimeError(f"{function} returned False")


def get_srs(path: Path, logrows: int) -> None:
    """Download the public SRS unless the file exists, and check its hash. ezkl deletes a file with another hash."""
    import ezkl

    async def fetched() -> None:
        await ezkl.get_srs(None, logrows, str(path))

    asyncio.run(fetched())


def parse(model: Path) -> None:
    """Raise an error with the cause unless ezkl reads the model and knows all of its operators."""
    import ezkl

    try:
        table = ezkl.table(str(model))
    except OSError:  # it says only "Failed to import model"; gen_settings fails there too, with the cause
        make_settings(model, model.with_suffix(".settings"), {})
        raise
    if unknown := sum("Unknown" in line for line in table.splitlines()):
        raise RuntimeError(f"its table has {unknown} unknown operators")


def make_settings(model: Path, settings: Path, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Have ezkl lay the model out with these arguments. Write the settings, and return them."""
    import ezkl

    run_args = ezkl.PyRunArgs()
    for name, value in {**VISIBILITY, **arguments}.items():
        setattr(run_args, name, value)
    ezkl.gen_settings(str(model), str(settings), py_run_args=run_args)
    return _made_reproducible(settings)


def _made_reproducible(settings: Path) -> dict[str, Any]:
    """Remove the time from the settings, and sort their tables. ezkl lists those in hash order, and keys depend
    on it.
    """
    content: dict[str, Any] = {**json.loads(settings.read_text()), "timestamp": 0}
    content["required_range_checks"].sort()
    content["required_lookups"].sort(key=json.dumps)
    settings.write_text(json.dumps(content, sort_keys=True) + "\n")
    return content


def compile_whole(model: Path, circuit: Path, settings: Path) -> bool:
    """Compile the circuit, and tell whether it can be read back, since ezkl does not report a short write.

    ezkl has no call that only loads a circuit. But `mock` loads it first, and only then misses the witness.
    """
    run("compile_circuit", str(model), str(circuit), str(settings))
    absent = circuit.with_name("no-such-witness")
    try:
        run("mock", str(absent), str(circuit))
    except RuntimeError as error:
        return absent.name in str(error)
    return False


def witnesses(model: Path, settings: Path, samples: Sequence[Tensors], mock: bool = False) -> list[Witness]:
    """Compute each sample's witness. With `mock`, also check each against the constraints."""
    import ezkl

    found = []
    with tempfile.TemporaryDirectory() as folder:
        circuit, data, witness = (str(Path(folder, x)) for x in ("circuit", "input.json", "witness.json"))
        ezkl.compile_circuit(str(model), circuit, str(settings))
        for feeds in samples:
            Path(data).write_text(input_json([feeds]))
            ezkl.gen_witness(data, circuit, witness)
            if mock:
                run("mock", witness, circuit)
            found.append(read_witness(Path(witness)))
    return found


def witnesses_at(model: Path, samples: Sequence[Tensors], arguments: Mapping[str, Any]) -> list[Witness]:
    """Compute each sample's witness under settings that are made from these arguments, without calibration."""
    with tempfile.TemporaryDirectory() as folder:
        make_settings(model, Path(folder, "settings.json"), arguments)
        return witnesses(model, Path(folder, "settings.json"), samples)


def precision(scale: int, legs: int) -> dict[str, int]:
    """Return ezkl's arguments for numbers with `scale` fractional bits, which it decomposes into `legs` digits."""
    return {"input_scale": scale, "param_scale": scale, "decomp_legs": legs}


def read_witness(path: Path) -> Witness:
    """Read one of ezkl's witness files."""
    content = json.loads(path.read_text())
    outputs = [np.array(values, np.float64) for values in content["pretty_elements"]["rescaled_outputs"]]
    return Witness(outputs, (content["min_lookup_inputs"], content["max_lookup_inputs"]))
