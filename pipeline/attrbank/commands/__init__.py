"""One file a command: resolve, call, store, answer. Only this package sees options."""
