"""Arrays from files, one reader for each format. No reader runs code from a file."""

from tensorlens.files.base import Contents, FileError
from tensorlens.files.mapping import release_pages
from tensorlens.files.recognition import SUFFIXES, load

__all__ = ["SUFFIXES", "Contents", "FileError", "load", "release_pages"]
