"""Other formats in and out. Importers only translate into descriptors, and frameworks are imported late."""
