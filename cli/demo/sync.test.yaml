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
    - { _id: gift, list_id: home, title: Buy a gift, done: false, created_by: ann, deleted: true }
  comments:
    - { _id: hush, todo_id: gift, text: Do not tell Cal, created_by: ann }
    - { _id: oat, todo_id: milk, text: Oat milk please, created_by: bea }
    - { _id: due, todo_id: plan, text: Due on Friday, created_by: cal }
  activity:
    - { _id: day-1, list_id: home, text: Tidied up, created_at: { $date: "2030-01-01T09:00:00Z" } }
    - { _id: day-2, list_id: home, text: Tidied up, created_at: { $date: "2030-01-02T09:00:00Z" } }
    - { _id: day-3, list_id: home, text: Tidied up, created_at: { $date: "2030-01-03T09:00:00Z" } }
    - { _id: day-4, list_id: home, text: Tidied up, created_at: { $date: "2030-01-04T09:00:00Z" } }
    - { _id: day-5, list_id: home, text: Tidied up, created_at: { $date: "2030-01-05T09:00:00Z" } }
    - { _id: day-6, list_id: home, text: Tidied up, created_at: { $date: "2030-01-06T09:00:00Z" } }

tests:
  - name: A member gets her list, without who made it, and nothing of other lists
    user: bea
    rows:
      lists: [{ id: home, name: Home }]
      members: ["home:ann", "home:bea"]
      todos: [milk]
      comments: [oat]
      # Only the latest five are sent.
      activity: [day-2, day-3, day-4, day-5, day-6]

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

  - name: A title that is too long is refused with the check's message
    user: bea
    upload:
      op: PATCH
      table: todos
      id: milk
      op_data:
        title: >-
          Buy milk, and while you are there also eggs, flour, butter, sugar, lemons, coffee beans, oats, honey, rice,
          lentils, onions, garlic, tomatoes, basil, olive oil, vinegar, salt, pepper, soap, candles and matches
    result: INVALID_DATA
    message: A title has at most 200 characters.

  - name: A member comments on a to-do of her list
    user: bea
    upload: { op: PUT, table: comments, id: new, op_data: { todo_id: milk, text: Two litres } }
    result: accepted

  - name: She cannot comment on one of another list
    user: bea
    upload: { op: PUT, table: comments, id: new, op_data: { todo_id: plan, text: Hello } }
    result: UNAUTHORIZED

  - name: Nobody rewrites a comment
    user: ann
    upload: { op: PATCH, table: comments, id: oat, op_data: { text: Any milk will do } }
    result: UNAUTHORIZED

  - name: A member deletes a to-do by marking it
    user: bea
    upload: { op: PATCH, table: todos, id: milk, op_data: { deleted: 1 } }
    result: accepted

  - name: She cannot remove its document, which would free its id
    user: bea
    upload: { op: DELETE, table: todos, id: milk }
    result: UNAUTHORIZED

  - name: Nobody takes over the id of a deleted to-do, and its comments with it
    user: cal
    upload: { op: PUT, table: todos, id: gift, op_data: { list_id: work, title: Mine now, deleted: 0 } }
    result: UNAUTHORIZED

  - name: A deleted to-do cannot be changed
    user: bea
    upload: { op: PATCH, table: todos, id: gift, op_data: { done: 1 } }
    result: INVALID_DATA
    message: It has been deleted.

  - name: Two members may both delete it
    user: bea
    upload: { op: PATCH, table: todos, id: gift, op_data: { deleted: 1 } }
    result: accepted

  - name: A member leaves
    user: bea
    upload: { op: DELETE, table: members, id: "home:bea" }
    result: accepted

  - name: A member cannot delete the list
    user: bea
    upload: { op: PATCH, table: lists, id: home, op_data: { deleted: 1 } }
    result: UNAUTHORIZED

  - name: Its creator deletes it, and removes everyone
    user: ann
    upload:
      - { op: PATCH, table: lists, id: home, op_data: { deleted: 1 } }
      - { op: DELETE, table: members, id: "home:bea" }
      - { op: DELETE, table: members, id: "home:ann" }
    result: accepted
