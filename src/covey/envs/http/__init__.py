"""The HTTP protocol for simulators that own their loop. docs/http.md states it."""
