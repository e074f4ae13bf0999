# Shared to-do lists. A user reads and changes the lists of which they are a member.
config:
  edition: 3

with:
  mine: SELECT list_id FROM members WHERE user_id = auth.user_id()

streams:
  my_lists:
    auto_subscribe: true
    queries:
      - SELECT _id AS id, name FROM lists WHERE _id IN mine
      - SELECT _id AS id, list_id, user_id, role FROM members WHERE list_id IN mine
      - SELECT _id AS id, list_id, title, done, created_by, created_at FROM todos WHERE list_id IN mine

# Whatever is not allowed here is refused, such as deleting a list.
writes:
  lists:
    columns: { name: string }
    set: { created_by: auth.user_id() }
    insert: true
    update: _id IN mine

  # Whoever made a list joins it as its creator. Members add and remove each other, but never the creator.
  members:
    columns: { list_id: string, user_id: string, role: string }
    insert: >-
      _id = list_id || ':' || user_id AND (
        role = 'member' AND list_id IN mine
        OR role = 'creator' AND user_id = auth.user_id()
          AND list_id IN (SELECT _id FROM lists WHERE created_by = auth.user_id())
      )
    # Two members may add the same person, and the second then writes onto the first one's document.
    update: _id = list_id || ':' || user_id AND role = 'member' AND list_id IN mine
    delete: role != 'creator' AND list_id IN mine

  todos:
    columns: { list_id: string, title: string, done: bool, created_at: date }
    set: { created_by: auth.user_id() }
    insert: list_id IN mine
    update: list_id IN mine
    delete: list_id IN mine
