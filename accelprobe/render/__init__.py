"""From answers to what people and CI systems read."""
