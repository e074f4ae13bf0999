# A user gets the lists of which they are a member, with those lists' members and to-dos.
config:
  edition: 3

streams:
  my_lists:
    auto_subscribe: true
    with:
      mine: SELECT list_id FROM members WHERE user_id = auth.user_id()
    queries:
      - SELECT _id AS id, name FROM lists WHERE _id IN mine
      - SELECT _id AS id, list_id, user_id FROM members WHERE list_id IN mine
      - SELECT _id AS id, list_id, title, done, created_by, created_at FROM todos WHERE list_id IN mine
