"""What users describe: the plant, its tariff and a scenario."""
