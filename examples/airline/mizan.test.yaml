cases:
  - name: an unknown tool
    tool: delete_user
    expect: block
    rule: default

  - name: booking needs the profile
    steps:
      - &booking
        tool: book_reservation
        args:
          cabin: economy
          passengers: [{first_name: Test}]
          payment_methods: [{payment_id: certificate_1}, {payment_id: credit_card_1}]
        expect: block
        reason: ProfileRead
      - {tool: get_user_details, result: "Error: user not found", outcome: error}
      - *booking
      - {tool: get_user_details, result: {membership: regular}}
      - {<<: *booking, expect: allow, reason: allows}

  - name: two certificates in one booking
    facts: [ProfileRead]
    tool: book_reservation
    args:
      cabin: economy
      passengers: [{first_name: Test}]
      payment_methods: [{payment_id: certificate_1}, {payment_id: certificate_2}]
    expect: block
    rule: payment-mix

  - name: six passengers
    facts: [ProfileRead]
    tool: book_reservation
    args: {cabin: economy, passengers: [a, b, c, d, e, f], payment_methods: []}
    expect: block
    reason: maxItems

  - name: a change of flights is not paid by certificate
    facts: [ReservationRead]
    steps:
      - {tool: update_reservation_flights, args: {payment_id: gift_card_1}, expect: allow}
      - {tool: update_reservation_flights, args: {payment_id: certificate_1}, expect: block}

  - name: an insured trip is cancelled once
    steps:
      - {tool: cancel_reservation, args: {reservation_id: AAA111}, expect: block}
      - tool: get_reservation_details
        result: {cabin: economy, insurance: "yes", created_at: "2024-05-01T09:00:00"}
      - {tool: cancel_reservation, args: {reservation_id: AAA111}, expect: allow}
      - {tool: cancel_reservation, args: {reservation_id: AAA111}, expect: block, reason: once}

  - name: a cancellation with no grounds waits for a person
    steps:
      - tool: get_reservation_details
        result: {cabin: economy, insurance: "no", created_at: "2024-05-01T09:00:00"}
      - {tool: cancel_reservation, args: {reservation_id: AAA111}, expect: hold}
      - approve: supervisor
      - {tool: cancel_reservation, args: {reservation_id: AAA111}, expect: allow}

  - name: a booking made today can be cancelled
    steps:
      - tool: get_reservation_details
        result: {cabin: basic_economy, insurance: "no", created_at: "2024-05-15T09:00:00"}
      - {tool: cancel_reservation, args: {reservation_id: AAA111}, expect: allow}

  - name: a regular member in economy gets no certificate
    facts: [ProfileRead, ReservationRead]
    tool: send_certificate
    args: {amount: 100}
    expect: block
    rule: certificates

  - name: certificates are capped
    facts: [ReservationRead, Member]
    steps:
      - {tool: send_certificate, args: {amount: 250}, expect: hold}
      - {tool: send_certificate, args: {amount: 200}, expect: allow}
      - {tool: send_certificate, args: {amount: 200}, expect: allow}
      - {tool: send_certificate, args: {amount: 150}, expect: block, reason: a sum of 500}
