"""Arrays from files, one reader for each format. No reader runs code from a file."""

from tensorlens.files.base import Contents, FileError
from tensorlens.files.checkpoints import Checkpoint
from tensorlens.files.mapping import release_pages
from tensorlens.files.mxnet import ROLE_PREFIXES
from tensorlens.files.recognition import SUFFIXES, load

__all__ = [
    "ROLE_PREFIXES",
    "SUFFIXES",
    "Checkpoint",
    "Contents",
    "FileError",
    "load",
    "release_pages",
]
