"""Custom rules and readers. They belong to one run: no module registers them globally."""
