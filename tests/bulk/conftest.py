import pytest

from tests.bulk.jobs import Account


@pytest.fixture
def new_account(server, store, monkeypatch):
    monkeypatch.setattr("praval.bulk.searching.SURELY_OVER_SECONDS", 0)
    accounts = []

    def make(provider="openai", **service_options):
        accounts.append(Account(server, store, provider, **service_options))
        return accounts[-1]

    yield make
    for account in accounts:
        account.close()


@pytest.fixture
def account(new_account):
    return new_account()
