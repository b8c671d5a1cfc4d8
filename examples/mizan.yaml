# One policy for the support agent in all three frameworks.
default: block

rules:
  - id: lookups
    tool: lookup_order
    action: allow

  - id: refunds
    tool: refund
    action: allow
    args:
      amount: {type: number, exclusiveMinimum: 0}

  - id: large-refunds
    tool: refund
    when: args.amount > 500
    action: block
    reason: Refunds over 500 are not allowed.
