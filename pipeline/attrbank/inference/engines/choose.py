"""Which engine runs a bundle."""

from attrbank.core.errors import needs_extra
from attrbank.inference.bundle import Bundle
from attrbank.inference.engines.protocol import Engine
from attrbank.settings.schema import RunSettings


def open_engine(bundle: Bundle, run: RunSettings) -> Engine:
    with needs_extra("Running a model on images"):
        from attrbank.inference.engines.torch_engine import TorchEngine
    return TorchEngine(bundle, run)
