"""The stored state that decisions depend on: limits, `once`, facts and approvals.

A call is evaluated and its reservations are made in one transaction, so these rules hold across
threads, processes and restarts.
"""
