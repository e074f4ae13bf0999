DROP TABLE sakia.compactions, sakia.chores, sakia.write_checkpoints, sakia.lookups, sakia.ledger, sakia.segments,
    sakia.collections, sakia.views, sakia.deployments, sakia.state;
