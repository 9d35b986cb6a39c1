"""How the server behaves in an experiment. A scene has `handle(transport, path, body)` and a `tally`."""
