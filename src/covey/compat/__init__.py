"""Interfaces of other libraries, on top of covey's core. The core imports nothing from here."""
