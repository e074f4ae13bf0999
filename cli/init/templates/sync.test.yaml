# `sakia rules test` checks sync.yaml against this file, with no database. docs/testing-rules.md has more examples.
documents:
  todos:
    - { _id: milk, owner: ann, title: Buy milk, done: false }
    - { _id: bike, owner: bea, title: Mend the bike, done: true }

tests:
  - name: A user gets her own to-dos, and no others
    user: ann
    rows: { todos: [milk] }

  - name: She may tick one off
    user: ann
    upload: { op: PATCH, table: todos, id: milk, op_data: { done: 1 } }
    result: accepted

  - name: She may not delete another user's
    user: ann
    upload: { op: DELETE, table: todos, id: bike }
    result: UNAUTHORIZED
