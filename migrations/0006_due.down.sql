DROP INDEX sakia.ledger_due;
CREATE INDEX ledger_due ON sakia.ledger (due) WHERE due IS NOT NULL;
