import json
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def probe(tmp_path_factory):
    script = tmp_path_factory.mktemp("js") / "probe.cjs"
    esbuild = HERE.parents[1] / "node_modules/.bin/esbuild"
    options = ["--bundle", "--platform=node", "--log-level=error", f"--outfile={script}"]
    subprocess.run([esbuild, HERE / "probe.ts", *options], check=True)

    def ask(question, **data):
        command = ["node", script, question]
        return json.loads(subprocess.check_output(command, input=json.dumps(data), text=True))

    return ask
