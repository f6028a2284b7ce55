"""Settings: their schema, and how presets, files and single values are laid over each other."""
