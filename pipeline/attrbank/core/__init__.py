"""Errors, the log, label codes and groups: what every layer may use."""
