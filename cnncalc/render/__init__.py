"""From a Report to what people and programs read: one table model, and one file to a format."""
