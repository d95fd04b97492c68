"""The verbs that users call, where one needs more than `run`. Each has a module: `_train`."""
