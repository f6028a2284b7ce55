"""The public functions: options in, JSON out. Only this package sees options."""
