# Who gets which documents, and who may change them. `sakia dev` deploys this file on each save.
config:
  edition: 3

streams:
  # Each user gets the to-dos whose `owner` is the `sub` of their token.
  todos:
    auto_subscribe: true
    query: SELECT *, _id AS id FROM todos WHERE owner = auth.user_id()

# What devices may upload. Without this key, sakia never writes to MongoDB.
writes:
  todos:
    columns:
      title: string
      done: bool
    set:
      owner: auth.user_id()
    insert: true
    update: owner = auth.user_id()
    delete: owner = auth.user_id()
