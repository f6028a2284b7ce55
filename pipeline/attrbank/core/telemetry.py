"""The switches that keep libraries from reporting to their makers."""

import os
import sys

# Each library reads its switch as it is imported. Worker processes inherit them.
SWITCHES = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}


def switch_off_telemetry() -> None:
    """Set the switches, for this process and its children."""
    os.environ.update(SWITCHES)
    if hub := sys.modules.get("huggingface_hub.constants"):  # as after a program's own `import timm`
        vars(hub)["HF_HUB_DISABLE_TELEMETRY"] = True
