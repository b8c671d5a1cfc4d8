# For the airline agent of sierra-research/tau-bench (MIT), written from its system prompt.
# A fact is true of the conversation, not of one reservation: `Refundable` says that some
# reservation that the agent read could be cancelled.

default: block
rules:
  - id: lookups
    tool: [list_all_airports, "search_*_flight", calculate, think]
    action: allow
    limit: {calls: 40}

  - id: transfer
    tool: transfer_to_human_agents
    action: allow

  # Facts come from what the airline's own tools return, never from what the model says.
  - id: profile
    tool: get_user_details
    action: allow
    grants:
      ProfileRead: true
      Member: result.membership in ['silver', 'gold']

  - id: reservation
    tool: get_reservation_details
    action: allow
    grants:
      ReservationRead: true
      Covered: result.cabin == 'business' || result.insurance == 'yes'
      # The prompt fixes the time at 15:00 on 15 May 2024.
      BookedToday: result.created_at >= '2024-05-14T15:00:00'

  - id: booking
    tool: book_reservation
    action: allow
    requires: ProfileRead
    reason: Read the customer's profile first, since every payment method must be in it.
    args:
      cabin: {enum: [basic_economy, economy, business]}
      passengers: {type: array, minItems: 1, maxItems: 5}
    limit: {calls: 5}

  - id: payment-mix
    tool: book_reservation
    when: >-
      args.payment_methods.filter(p, p.payment_id.startsWith('certificate')).size() > 1
      || args.payment_methods.filter(p, p.payment_id.startsWith('credit_card')).size() > 1
      || args.payment_methods.filter(p, p.payment_id.startsWith('gift_card')).size() > 3
    action: block
    reason: A booking takes at most one certificate, one credit card and three gift cards.

  - id: changes
    tool: "update_reservation_*"
    action: allow
    requires: ReservationRead
    reason: Read the reservation before changing it.
    limit: {calls: 8}

  - id: change-payment
    tool: update_reservation_flights
    when: args.payment_id.startsWith('certificate')
    action: block
    reason: A change of flights is paid by gift card or credit card.

  - id: cancellation
    tool: cancel_reservation
    action: allow
    requires: ReservationRead
    reason: Read the reservation before cancelling it.
    once: [reservation_id]

  # The airline may have cancelled the flight, which no tool shows. So a person decides.
  - id: cancellation-without-grounds
    tool: cancel_reservation
    when: "!('Covered' in facts || 'BookedToday' in facts)"
    action: hold
    reason: No reservation that was read is business class, insured or under a day old.

  - id: certificates
    tool: send_certificate
    action: allow
    requires: MayCompensate
    reason: Only members, and insured or business travellers, are compensated.
    args:
      amount: {type: number, minimum: 50, multipleOf: 50}
    limit: {sum: args.amount, max: 500} # 100 for each of five passengers

  - id: large-certificates
    tool: send_certificate
    when: args.amount > 200
    action: hold
    reason: A certificate over 200 needs a person.

axioms:
  - ReservationRead & (Member | Covered) => MayCompensate
