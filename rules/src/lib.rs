//! The sync rule language of sakia: rule text to plan, document to rows, request to buckets.
