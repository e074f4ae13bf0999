# Shared to-do lists. A user reads and changes the lists of which they are a member.
config:
  edition: 3

with:
  mine: SELECT list_id FROM members WHERE user_id = auth.user_id()
  my_todos: SELECT _id FROM todos WHERE list_id IN mine AND NOT deleted

streams:
  my_lists:
    auto_subscribe: true
    queries:
      - SELECT _id AS id, name, deleted FROM lists WHERE _id IN mine
      - SELECT _id AS id, list_id, user_id, role FROM members WHERE list_id IN mine
      - >-
        SELECT _id AS id, list_id, title, done, checklist, deleted, created_by, created_at, updated_by, updated_at
        FROM todos WHERE list_id IN mine AND NOT deleted

  # A comment names only its to-do, and follows it from list to list.
  todo_comments:
    auto_subscribe: true
    query: SELECT _id AS id, todo_id, text, created_by, created_at FROM comments WHERE todo_id IN my_todos

  # MongoDB keeps the whole history, and a device gets the latest entries of each list.
  recent_activity:
    auto_subscribe: true
    query: >-
      SELECT _id AS id, list_id, text, created_by, created_at FROM activity WHERE list_id IN mine
      ORDER BY created_at DESC LIMIT 5 BY list_id

# Whatever is not allowed here is refused, such as editing a comment.
writes:
  # A deleted list keeps its document, so that nobody can take over its id and read what it held.
  lists:
    columns: { name: string, deleted: bool }
    set: { created_by: auth.user_id() }
    insert: true
    update: _id IN mine AND (deleted IS NULL OR created_by = auth.user_id())

  # Whoever made a list joins it as its creator. Members add and remove each other, and may leave.
  # The creator stays until the list is deleted.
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
    delete: >-
      list_id IN mine AND (
        role != 'creator' OR list_id IN (SELECT _id FROM lists WHERE deleted AND created_by = auth.user_id())
      )

  # A deleted to-do keeps its document too, or whoever took over its id would get its comments.
  todos:
    columns: { list_id: string, title: string, done: bool, checklist: json, created_at: date, deleted: bool }
    set: { created_by: auth.user_id() }
    stamp: { updated_by: auth.user_id(), updated_at: datetime('now') }
    insert: list_id IN mine
    update: list_id IN mine
    checks:
      - { test: NOT old.deleted, message: It has been deleted. }
      - { test: length(title) <= 200, message: A title has at most 200 characters. }

  comments:
    columns: { todo_id: string, text: string }
    set: { created_by: auth.user_id(), created_at: datetime('now') }
    insert: todo_id IN my_todos

  activity:
    columns: { list_id: string, text: string }
    set: { created_by: auth.user_id(), created_at: datetime('now') }
    insert: list_id IN mine
