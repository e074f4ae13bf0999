DROP TABLE sakia.revocations, sakia.devices, sakia.serving_processes;
