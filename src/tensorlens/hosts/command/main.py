"""The `tensorlens` command: its arguments and its exit status. Arrays are imported only to work."""

from __future__ import annotations

import argparse
import os
import traceback
from collections.abc import Sequence

from tensorlens.core.version import __version__
from tensorlens.hosts.command.terminal import CommandError, complain
from tensorlens.results.wording import harmless

OK, NOT_OK, ERROR, INTERRUPTED = 0, 1, 2, 130

_FILES = """\
files:
  .npy, .npz, .safetensors, torch .pt/.pth/.bin/.ckpt, MXNet .params, HDF5, .keras,
  GGUF and ONNX, recognised by their content; a zarr store; a checkpoint's folder,
  or its index.json. Loading a file never runs code from it."""
_STATUS = """\
exit status:
  0  ok: identical, rounding, or a narrower dtype that is correctly rounded
  1  not ok: any other verdict, undecided included
  2  error"""
_EXAMPLES = """\
examples:
  tensorlens show model.safetensors
  tensorlens diff before.pt after.safetensors --html report.html
  tensorlens diff last.ckpt model/ --rename state_dict.model.= --ignore 'optimizer*'
  tensorlens diff cpu.npy gpu.npy --reference float64.npy --json"""


def _parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="tensorlens",
        description="See what array files hold, and how two of them differ.",
        epilog=f"{_EXAMPLES}\n\n{_FILES}\n\n{_STATUS}",
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"tensorlens {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")

    show = commands.add_parser(
        "show",
        help="list a file's arrays",
        description="List every array in a file, with its dtype, shape and statistics.",
        epilog=_FILES,
        formatter_class=layout,
    )
    show.add_argument("file", metavar="FILE", help="the file to list")
    _add_name_options(show)
    _add_page_options(show)
    show.add_argument("--no-stats", action="store_true", help="skip the pass over all the values")

    diff = commands.add_parser(
        "diff",
        help="compare two files",
        description="Say how two files differ and what explains it, with no tolerance to choose.\n"
        "Arrays are paired by name. The files may differ in format and dtype.",
        epilog=f"{_FILES}\n\n{_STATUS}",
        formatter_class=layout,
    )
    diff.add_argument("a", metavar="A", help="the first file, called a in the result")
    diff.add_argument("b", metavar="B", help="the second file, called b")
    diff.add_argument("--reference", metavar="R", help="the truth: say which side is closer to it")
    _add_name_options(diff)
    prefix = "replace the prefix OLD in the names of both sides, before --only and --ignore"
    diff.add_argument("--rename", metavar="OLD=NEW", type=_rename, action="append", help=prefix)
    pairs = "pair the arrays by their names, or by the values that they hold"
    diff.add_argument("--match", choices=("names", "values"), default="names", help=pairs)
    _add_page_options(diff)
    diff.add_argument("--json", action="store_true", help="print the whole result as JSON instead")
    return parser


def _add_name_options(command: argparse.ArgumentParser) -> None:
    for option, verb in (("--only", "keep only"), ("--ignore", "leave out")):
        words = f"{verb} the names that fit GLOB; may be given several times"
        command.add_argument(option, metavar="GLOB", action="append", default=[], help=words)


def _rename(text: str) -> tuple[str, str]:
    old, equals, new = text.partition("=")
    if not equals or old == new:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not OLD=NEW. To drop a prefix, write module.="
        )
    return old, new


def _add_page_options(command: argparse.ArgumentParser) -> None:
    page = "also write the result to OUT, as a page that needs no network"
    command.add_argument("--html", metavar="OUT", help=page)
    room = "the room for whole arrays in that page, such as 64e6"
    command.add_argument("--budget", metavar="BYTES", type=float, help=room)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status, which is 1 only for a verdict."""
    try:
        return OK if _run(_parser().parse_args(arguments)) else NOT_OK
    except KeyboardInterrupt:
        complain("tensorlens: interrupted\n")
        return INTERRUPTED
    except CommandError as error:
        cause = str(error)
    except MemoryError:
        cause = "out of memory"
    except Exception as error:
        cause = f"unexpected {type(error).__name__}: {error} (TENSORLENS_TRACEBACK=1 shows where)"
        if os.environ.get("TENSORLENS_TRACEBACK"):
            complain("".join(f"{harmless(line)}\n" for line in traceback.format_exc().splitlines()))
    complain(f"tensorlens: {harmless(cause)}\n")
    return ERROR


def _run(options: argparse.Namespace) -> bool:
    from tensorlens.hosts.command.files import Page
    from tensorlens.hosts.command.names import NameOptions

    naming = NameOptions(options.only, options.ignore, getattr(options, "rename", None) or ())
    budget = [] if options.budget is None else [options.budget]
    if budget and options.html is None:
        raise CommandError("--budget is the room for arrays in a page, so it needs --html OUT")
    page = None if options.html is None else Page(options.html, *budget)
    if options.command == "show":
        from tensorlens.hosts.command.show import show

        show(options.file, page, naming, with_stats=not options.no_stats)
        return True
    from tensorlens.hosts.command.diff import diff

    paths = options.a, options.b, options.reference
    return diff(*paths, page, naming, match=options.match, as_json=options.json)
