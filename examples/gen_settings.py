"""`ezkl gen-settings MODEL`, for ezkl's PyPI package, which has no command line."""

import json
import sys
import tempfile
from pathlib import Path

import ezkl

with tempfile.TemporaryDirectory() as folder:
    settings, arguments = Path(folder, "settings.json"), ezkl.PyRunArgs()
    arguments.input_visibility, arguments.param_visibility, arguments.output_visibility = (
        "private",
        "fixed",
        "public",
    )
    try:
        ezkl.gen_settings(sys.argv[1], str(settings), py_run_args=arguments)
    except RuntimeError as error:
        sys.exit(f"ezkl refuses it: {error}")
    print(f"ezkl accepts it: {json.loads(settings.read_text())['num_rows']:,} rows")
