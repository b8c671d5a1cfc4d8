# The API's routes, roles and request validation are generated from this file.
openapi: 3.1.0
info:
  title: Mizan
  version: "1"
  description: >-
    Receipts, approvals and guarded calls. Each operation lists the roles that may use it in
    `x-roles`. A list is `items` with `next`, which is the `cursor` of the following page, or null.
security: [{bearer: []}]

x-shared:
  people: &people [viewer, approver]
  id: &id {name: id, in: path, required: true, schema: {type: string, minLength: 1}}
  limit: &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 500, default: 50}}
  cursor: &cursor {name: cursor, in: query, schema: {type: string, pattern: "^[0-9]{1,18}$"}}
  name: &name {type: string, minLength: 1, maxLength: 1024}
  comment: &comment
    required: false
    content:
      application/json:
        schema:
          type: [object, "null"]
          properties:
            comment: {type: [string, "null"], maxLength: 4000}
            reason: {type: [string, "null"], maxLength: 4000, description: The same as `comment`.}

paths:
  /api/status:
    get:
      operationId: status
      summary: Whether the chain verifies, with trust and totals.
      x-roles: *people
      responses:
        "200": {description: The status., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: &problem {$ref: "#/components/responses/Problem"}

  /api/receipts:
    get:
      operationId: receipts
      summary: Signed receipts, newest first. They hold no payloads.
      x-roles: *people
      parameters:
        - {name: q, in: query, schema: {type: string}, description: "A receipt's id, a run's, a pseudonym, or part of a tool's or agent's name."}
        - {name: run_id, in: query, schema: {type: string}}
        - {name: tool, in: query, schema: {type: string}}
        - {name: agent, in: query, schema: {type: string}}
        - {name: user, in: query, schema: {type: string}, description: "A pseudonym or, for an approver, an id."}
        - {name: decision, in: query, schema: {enum: [allow, block, hold, allowed, blocked, escalated]}}
        - {name: outcome, in: query, schema: {enum: [ok, error, cancelled, unknown]}}
        - {name: kind, in: query, schema: {type: string}}
        - {name: claims, in: query, schema: {enum: ["false"]}, description: Only answers with a false claim.}
        - {name: since, in: query, schema: {type: string, format: date-time}}
        - {name: before, in: query, schema: {type: string, format: date-time}}
        - *limit
        - *cursor
      responses:
        "200": &receipts {description: A page., content: {application/json: {schema: {$ref: "#/components/schemas/Receipts"}}}}
        default: *problem

  /api/receipts/{id}:
    get:
      operationId: receipt
      summary: One signed receipt.
      x-roles: *people
      parameters: [*id]
      responses:
        "200": {description: The receipt., content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}}
        default: *problem

  /api/receipts/{id}/payload:
    get:
      operationId: payload
      summary: A receipt's arguments and result. A side that was too large to keep is left out.
      x-roles: [approver]
      parameters: [*id]
      responses:
        "200": {description: The payload., content: {application/json: {schema: {type: object, properties: {input: {}, output: {}}}}}}
        default: *problem

  /api/runs:
    get:
      operationId: runs
      summary: Runs, the latest first.
      x-roles: *people
      parameters: [*limit, *cursor]
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties:
                  next: &next {type: [string, "null"]}
                  items:
                    type: array
                    items:
                      type: object
                      required: [run_id, receipts, need_attention, last_at, agent]
                      properties:
                        run_id: {type: string}
                        receipts: {type: integer}
                        need_attention: {type: integer}
                        last_at: {type: string}
                        agent: {type: [string, "null"]}
        default: *problem

  /api/runs/{run_id}:
    get:
      operationId: run
      summary: A run's receipts, oldest first.
      x-roles: *people
      parameters: [{name: run_id, in: path, required: true, schema: {type: string, minLength: 1}}, *limit, *cursor]
      responses: {"200": *receipts, default: *problem}

  /api/approvals:
    get:
      operationId: approvals
      summary: Calls that wait for a person, oldest first; or all, newest first.
      x-roles: *people
      parameters:
        - {name: status, in: query, schema: {enum: [pending, all], default: pending}}
        - *limit
        - {name: cursor, in: query, schema: {type: string}}
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema:
                type: object
                required: [items, next]
                properties: {next: *next, items: {type: array, items: {$ref: "#/components/schemas/Approval"}}}
        default: *problem

  /api/approvals/{id}:
    get:
      operationId: approval
      summary: One approval.
      x-roles: *people
      parameters: [*id]
      responses: &approval
        "200": {description: The approval., content: {application/json: {schema: {$ref: "#/components/schemas/Approval"}}}}
        default: *problem

  /api/approvals/{id}/approve:
    post:
      operationId: approve
      summary: Approve, in the token's name. 409 if it is spent, rejected or expired.
      x-roles: [approver]
      parameters: [*id]
      requestBody: *comment
      responses: *approval

  /api/approvals/{id}/reject:
    post:
      operationId: reject
      summary: Reject, in the token's name. The model is told the comment. 409 if it is spent.
      x-roles: [approver]
      parameters: [*id]
      requestBody: *comment
      responses: *approval

  /api/events:
    get:
      operationId: events
      summary: >-
        Server-sent events. `approvals` has the number pending, at once and at each change. `receipt`
        has `receipt_id`, `event`, `tool` and `run_id`, and its id is its place in the log.
      x-roles: *people
      parameters:
        - {name: only, in: query, schema: {enum: [approvals]}}
        - {name: after, in: query, schema: {type: integer, minimum: -1, maximum: 9007199254740991}, description: "The last id seen, as Last-Event-ID also gives it."}
      responses:
        "200": {description: The stream., content: {text/event-stream: {}}}
        default: *problem

  /api/check:
    post:
      operationId: check
      summary: How a call would be decided, rule by rule. Nothing is recorded.
      x-roles: *people
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [tool]
              additionalProperties: false
              properties:
                tool: *name
                args: {type: object}
                agent: *name
                user: *name
                run_id: *name
                facts: &facts {type: array, maxItems: 100, items: *name}
                context: {type: object, description: The data that conditions read as `context`.}
      responses:
        "200": &decision {description: The decision., content: {application/json: {schema: {$ref: "#/components/schemas/Decision"}}}}
        default: *problem

  /api/begin:
    post:
      operationId: begin
      summary: Decide a call. Run it only if `action` is `allow`, and then send `finish`.
      x-roles: [agent]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [tool]
              additionalProperties: false
              properties:
                tool: *name
                args: {type: object, description: "By name, as the tool will get them."}
                run_id: {<<: *name, description: "The conversation. Needed for facts. It must be new or this token's. With none, the token's calls share one run."}
                user: *name
                call_id: *name
                model: *name
                facts: {<<: *facts, description: Only those that the policy lists as `declarable`.}
                wait: {type: number, minimum: 0, maximum: 300, default: 0, description: Seconds that a held call waits for a person.}
                lease: {type: number, minimum: 1, maximum: 604800, default: 3600, description: Seconds after which an unfinished call is sealed as unknown.}
      responses: {"200": *decision, default: *problem}

  /api/finish:
    post:
      operationId: finish
      summary: Record how a call ended. It is safe to repeat. 409 if it has ended otherwise.
      x-roles: [agent]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [id]
              additionalProperties: false
              properties:
                id: {<<: *name, description: From `begin`.}
                result: {description: "For any outcome but `ok`, what went wrong."}
                outcome: {enum: [ok, error, cancelled, unknown], default: ok}
      responses:
        "200":
          description: Recorded.
          content:
            application/json:
              schema:
                type: object
                required: [receipt, withheld]
                properties:
                  receipt: {$ref: "#/components/schemas/Receipt"}
                  withheld: {type: [string, "null"], description: "If set, give the model this in place of the result."}
        default: *problem

  /api/answers:
    post:
      operationId: answer
      summary: Weigh the agent's answer against its run's receipts.
      x-roles: [agent]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [text]
              additionalProperties: false
              properties:
                text: {type: string}
                request: {type: string, description: What the user said.}
                run_id: *name
                user: *name
                model: *name
      responses:
        "200":
          description: The verdict.
          content:
            application/json:
              schema:
                type: object
                required: [ok, action, feedback, receipt]
                properties:
                  ok: {type: boolean}
                  action: {enum: [allow, retry, block]}
                  feedback: {type: [string, "null"], description: "For the model, unless `action` is `allow`."}
                  receipt: {type: [object, "null"]}
        default: *problem

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: From `mizan token create`.}
  responses:
    Problem:
      description: >-
        400 bad input, 401 no valid token, 403 the wrong role or site, 404 not found, 409 too late,
        413 too large, 422 a damaged receipt, 429 too many, 503 the store cannot be used.
      content:
        application/json:
          schema: {type: object, required: [error], properties: {error: {type: string}}}
  schemas:
    Receipt:
      type: object
      description: A document of the format mizan.receipt/0.
      required: [schema_version, receipt_id, created_at, subject, decision, execution, signature]
    Receipts:
      type: object
      required: [items, next]
      properties: {next: *next, items: {type: array, items: {$ref: "#/components/schemas/Receipt"}}}
    Approval:
      type: object
      description: A viewer gets no `args`, `user` or comments.
      required: [id, status, tool, reason, rule_id, run_id, agent, created_at, expires_at, needed, votes]
      properties:
        id: {type: string}
        status: {enum: [pending, approved, rejected, spent, expired, withdrawn]}
        tool: {type: string}
        args: {}
        user: {type: [string, "null"]}
        reason: {type: string}
        rule_id: {type: [string, "null"]}
        facts: {type: array, items: {type: string}, description: Granted to the run by approving.}
        run_id: {type: string}
        agent: {type: [string, "null"]}
        created_at: {type: string}
        expires_at: {type: string}
        needed: {type: integer}
        receipt_id: {type: [string, "null"]}
        votes:
          type: array
          items:
            type: object
            properties: {by: {type: string}, at: {type: string}, approved: {type: boolean}, comment: {type: string}}
    Decision:
      type: object
      required: [action, rule_id, reason]
      properties:
        action: {enum: [allow, block, hold]}
        rule_id: {type: [string, "null"]}
        reason: {type: string}
        id: {type: [string, "null"], description: "Of the call's receipt, for `finish`."}
        approval_id: {type: [string, "null"]}
        message: {type: [string, "null"], description: "For the model, if the call is refused."}
        receipt: {type: [object, "null"], description: Of a refused call.}
        rules: {type: array, items: {type: object}, description: From `check`.}
    Status:
      type: object
      required: [receipts, pending, unfinished, chain, trust, decisions, outcomes, policy]
      properties:
        receipts: {type: integer}
        pending: {type: integer}
        unfinished: {type: integer}
        policy: {type: [string, "null"], description: Its digest.}
        decisions: {type: object, additionalProperties: {type: integer}}
        outcomes: {type: object, additionalProperties: {type: integer}}
        trust: {type: object}
        chain:
          type: object
          properties:
            status: {enum: [verified, failed, checking]}
            receipts: {type: integer, description: How many were checked.}
            checked_at: {type: [string, "null"]}
            problem: {type: [string, "null"]}
            has_checkpoint: {type: boolean}
