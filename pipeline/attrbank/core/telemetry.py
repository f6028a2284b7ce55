"""The switches that keep libraries from reporting to their makers."""

import os

# Each library reads its switch as it is imported. Worker processes inherit them.
SWITCHES = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}


def switch_off_telemetry() -> None:
    """Set each switch to which the user has given no value."""
    os.environ.update({name: value for name, value in SWITCHES.items() if not os.environ.get(name)})
