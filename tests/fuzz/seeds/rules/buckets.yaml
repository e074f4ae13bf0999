bucket_definitions:
  b:
    parameters: SELECT request.user_id() AS u
    data:
      - |
        SELECT _id AS id FROM t WHERE b = bucket.u
