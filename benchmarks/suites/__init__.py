"""To add a suite, write a module here that defines a `Suite`, and list it below."""

from . import image, peers, protocols, scaling, tracing

SUITES = [peers.SUITE, scaling.SUITE, protocols.SUITE, image.SUITE, tracing.SUITE]
