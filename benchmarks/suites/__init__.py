"""To add a suite, write a module here that defines a `Suite`, and list it below."""

from . import bedrock, image, peers, protocols, scaling, tracing

SUITES = [peers.SUITE, scaling.SUITE, protocols.SUITE, bedrock.SUITE, image.SUITE, tracing.SUITE]
