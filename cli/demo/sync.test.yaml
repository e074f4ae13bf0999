# What sync.yaml promises. Run `sakia rules test cli/demo/sync.yaml`.
documents:
  lists:
    - { _id: home, name: Home, created_by: ann }
    - { _id: work, name: Work, created_by: cal }
  members:
    - { _id: "home:ann", list_id: home, user_id: ann, role: creator }
    - { _id: "home:bea", list_id: home, user_id: bea, role: member }
    - { _id: "work:cal", list_id: work, user_id: cal, role: creator }
  todos:
    - { _id: milk, list_id: home, title: Buy milk, done: false, created_by: ann }
    - { _id: plan, list_id: work, title: Write the plan, done: false, created_by: cal }

tests:
  - name: A member gets her list, without who made it, and nothing of other lists
    user: bea
    rows:
      lists: [{ id: home, name: Home }]
      members: ["home:ann", "home:bea"]
      todos: [milk]

  - name: A stranger gets nothing
    user: dan
    rows: {}

  - name: A member ticks a to-do off
    user: bea
    upload: { op: PATCH, table: todos, id: milk, op_data: { done: 1 } }
    result: accepted

  - name: She cannot move it to a list that is not hers
    user: bea
    upload: { op: PATCH, table: todos, id: milk, op_data: { list_id: work } }
    result: UNAUTHORIZED

  - name: Nobody invites himself
    user: dan
    upload: { op: PUT, table: members, id: "home:dan", op_data: { list_id: home, user_id: dan, role: member } }
    result: UNAUTHORIZED

  - name: Nobody removes a list's creator
    user: bea
    upload: { op: DELETE, table: members, id: "home:ann" }
    result: UNAUTHORIZED

  - name: Whoever makes a list joins it in the same transaction
    user: dan
    upload:
      - { op: PUT, table: lists, id: trip, op_data: { name: Trip } }
      - { op: PUT, table: members, id: "trip:dan", op_data: { list_id: trip, user_id: dan, role: creator } }
    result: accepted
