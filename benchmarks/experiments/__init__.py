"""To add an experiment, write a module here that defines an `Experiment`, and list it below."""

from . import (
    agents,
    budgets,
    durable,
    hedging,
    interfaces,
    keys,
    long_run,
    mapping,
    quota,
    soak,
    store,
    tools,
    waiting,
)

EXPERIMENTS = [
    module.EXPERIMENT
    for module in (
        long_run,
        durable,
        waiting,
        tools,
        store,
        quota,
        hedging,
        soak,
        mapping,
        agents,
        keys,
        budgets,
        interfaces,
    )
]
