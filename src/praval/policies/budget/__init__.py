"""Budgets: each request reserves what it may use, and waits for those in flight sooner than overshoot."""

from praval.policies.budget.account import Account
from praval.policies.budget.policy import BudgetPolicy
from praval.policies.budget.prices import NO_KNOWN_PRICE

__all__ = ["NO_KNOWN_PRICE", "Account", "BudgetPolicy"]
