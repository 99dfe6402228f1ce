"""What studies, `compare`, `sbc` and `tune` share."""
