# Which tool calls may run. Every call leaves a signed receipt: see them with `mizan log`.

default: block # when no rule matches: allow, hold or block
mode: enforce # shadow records each decision and stops nothing, to try a policy safely

# A rule matches when its `tool` and its `when` do. The strictest match wins, whatever the
# order: block, then hold, then allow.
rules:
  # Put your own tools' names here. * stands for any text.
  - id: lookups
    tool: [lookup_order, "search_*"]
    action: allow

  # `args` is a JSON Schema for each argument. A call that fails one is blocked.
  - id: refunds
    tool: refund
    action: allow
    args:
      amount: {type: number, exclusiveMinimum: 0}

  # `when` is CEL over args, tool, agent, user and facts. The model is told the reason.
  - id: large-refunds
    tool: refund
    when: args.amount > 500
    action: hold
    reason: Refunds over 500 need a person. # who decides with `mizan approvals`

# A rule that allows can also remember, across processes and restarts:
#   once: [order_id]                                              never twice for one order
#   limit: {sum: args.amount, max: 2000, per: user, window: 1d}   or {calls: 60, window: 1m}
#   grants: {Verified: result.verified}                           sets a fact for the run
#   requires: Verified                                            needs that fact
