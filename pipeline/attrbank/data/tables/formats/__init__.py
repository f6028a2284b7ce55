"""Formats of label and box files. Every module here is imported, so a new format is one file that calls `register`."""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
