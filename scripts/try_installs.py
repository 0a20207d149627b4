"""Install the wheel, the sdist and the last commit with no Node, and use each of them.

Each goes into a new environment outside the checkout, with numpy alone and then with torch.
`make test-installs` runs this. Arguments choose among wheel, sdist and git.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests import installed
from tests.browser import chromium

NUMPY = (
    "import importlib.util, numpy\n"
    "assert not importlib.util.find_spec('torch')\n"
    "x = numpy.array([0.5, 0.25])"
)
TORCH = "import torch\nx = torch.tensor([0.5, 0.25])"


def main():
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        folder = Path(name)
        env = installed.without_node(folder / "bin")
        sdist = installed.build_sdist(folder / "source")
        wheel = installed.build_wheel(sdist, folder / "dist", env)
        sources = {"wheel": wheel, "sdist": sdist, "git": f"git+{installed.CHECKOUT.as_uri()}"}
        for way in sys.argv[1:] or sources:
            venv = folder / way
            installed.run(sys.executable, "-m", "venv", venv)
            pip = [venv / "bin" / "pip", "install", "--no-compile"]
            installed.run(*pip, sources[way], "jupyterlab", env=env, cwd=folder)
            installed.use(browser, venv, folder / f"{way}-numpy", NUMPY)
            print(f"{way}, with numpy alone: works", flush=True)
            installed.run(*pip, "torch==2.13.0", env=env)
            installed.use(browser, venv, folder / f"{way}-torch", TORCH)
            print(f"{way}, with torch: works", flush=True)
            shutil.rmtree(venv)


if __name__ == "__main__":
    main()
