"""Durable runs, while their workers are killed and frozen and their servers are restarted.

    `Trial` --starts runs--> store <--> three `Crew` processes --> `MockModel`
       |                       |                  |
    `faults`               `Reader`s      tools --> `Ledger`

The model, the ledger and the readers each keep their own account, and `audit` holds the store to them.
`PRAVAL_TEST_KILLS` sets the number of kills in each test, and `PRAVAL_TEST_SEED` the seed. A seed fixes the
plans of the runs and the waits between faults, but not how the processes are scheduled. The full count is:

    PRAVAL_TEST_KILLS=200 .ci/servers pytest tests/crashes -m "slow or live" -n 0 -s
"""
