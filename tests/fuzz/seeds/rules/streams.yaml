config:
  edition: 3
streams:
  s: &s # A comment.
    auto_subscribe: true
    priority: 1
    with:
      mine: "SELECT a FROM t WHERE b = auth.user_id() AND b != '\u00e9'"
    queries:
      - >-
        SELECT _id AS id, b
        FROM t WHERE a IN mine
      - 'SELECT _id AS id, ''é'' AS c FROM t'
