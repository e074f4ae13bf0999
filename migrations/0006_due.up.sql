-- Due rows are read for some views at a time, and each read goes on from where the last one ended.
DROP INDEX sakia.ledger_due;
CREATE INDEX ledger_due ON sakia.ledger (view, due, document) WHERE due IS NOT NULL;

-- A comparison now also covers the collections that an edit adds or removes, so one that has begun starts over.
UPDATE sakia.collections SET comparison = NULL;
