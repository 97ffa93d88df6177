"""Importing fairseq configures the root logger. Where we import it first, undo that."""

import importlib
import logging

_root = logging.getLogger()
_level, _handlers = _root.level, _root.handlers[:]
importlib.import_module("fairseq")
_root.setLevel(_level)
_root.handlers[:] = _handlers
