"""The quick check of the package. `make test-installs` tries every way to install it, in full."""

import sys
import sysconfig
import zipfile
from pathlib import Path

import tensorlens as tl
from tests import installed


def test_a_wheel_made_from_the_sdist_without_node_works_outside_the_checkout(browser, tmp_path):
    env = installed.without_node(tmp_path / "bin")
    sdist = installed.build_sdist(tmp_path / "source")
    wheel = installed.build_wheel(sdist, tmp_path / "wheel", env)
    names = zipfile.ZipFile(wheel).namelist()
    assert sum("remoteEntry" in name for name in names) == 1

    # The dependencies are lent by this environment, so that nothing is downloaded.
    venv = tmp_path / "venv"
    installed.run(sys.executable, "-m", "venv", "--without-pip", venv)
    target = ["--python", venv / "bin" / "python"]
    installed.run(sys.executable, "-m", "pip", *target, "install", "--no-deps", wheel, env=env)
    next(venv.glob("lib/*/site-packages")).joinpath("lent.pth").write_text(
        sysconfig.get_path("purelib")
    )
    for name in ("lab", "labextensions/anywidget", "labextensions/@jupyter-widgets"):
        (venv / "share/jupyter" / name).symlink_to(Path(sys.prefix, "share/jupyter", name))

    make = "import sys, numpy\nsys.modules['torch'] = None\nx = numpy.array([0.5, 0.25])"
    installed.use(browser, venv, tmp_path / "home", make)


def test_the_bundles_carry_the_licences_of_what_is_in_them():
    root = Path(__file__).parent.parent
    page = tl.inspect([1.0]).to_html()
    extension = (root / "build/labextension/static/LICENSES.txt").read_text()
    for name in ("preact", "d3-scale-chromatic", "d3-color", "d3-interpolate"):
        licence = (root / "node_modules" / name / "LICENSE").read_text()
        notice = next(line for line in licence.splitlines() if "Copyright" in line)
        assert notice in page
        assert notice in extension
