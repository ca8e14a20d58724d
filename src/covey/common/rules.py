"""Which release's rules a run follows. One that is resumed keeps those that it began with: see docs/formats.md."""

FIRST_RULES, CURRENT_RULES = 1, 2
