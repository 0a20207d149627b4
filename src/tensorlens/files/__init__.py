"""Arrays from files, one reader for each format. No reader runs code from a file.

`recognition` imports every reader, so it is left to those who load a file.
"""

from tensorlens.files.base import Contents, FileError
from tensorlens.files.checkpoints import Checkpoint
from tensorlens.files.mapping import release_pages

__all__ = ["Checkpoint", "Contents", "FileError", "release_pages"]
