"""A Griffe extension. It gives each dataclass one table of all its fields, with their types, defaults and meanings.

A docstring describes only the fields that its class adds, and has no defaults, so the rest is gathered from the bases.
"""

import griffe

# covey's names for numbers within bounds, as the reference spells them out.
BOUNDED = {
    "Amount": "float ≥ 0",
    "Count": "int ≥ 1",
    "Fraction": "float from 0 to 1",
    "Positive": "float > 0",
    "Share": "float from 0 to 1",
    "Whole": "int ≥ 0",
}
MODULES = "covey.algorithms.", "covey.fitting.options."


class InheritedSettings(griffe.Extension):
    def on_package(self, *, pkg, **_):
        classes = [found for found in _classes(pkg) if found.path.startswith(MODULES) and "dataclass" in found.labels]
        classes = [found for found in classes if found.docstring]
        tables = [_table(found) for found in classes]  # all of them first, since each reads its bases' docstrings
        for found, (table, others) in zip(classes, tables, strict=True):
            text = [section for section in found.docstring.parsed if section.kind.value != "attributes"]
            found.docstring.parsed = [*text, table, *others]
            found.set_member("__init__", _constructor(table.value))


def _constructor(rows):
    """Griffe's own would take private class variables for fields. The types are left to the table."""
    kind = griffe.ParameterKind.keyword_only
    keywords = [griffe.Parameter(row.name, kind=kind, default=row.value) for row in rows]
    own = griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)
    return griffe.Function("__init__", parameters=griffe.Parameters(own, *keywords))


def _classes(module):
    for member in module.members.values():
        if not member.is_alias:
            if member.is_module:
                yield from _classes(member)
            elif member.is_class:
                yield member


def _table(found):
    fields, meanings = {}, {}
    for base in [*reversed(found.mro()), found]:
        fields |= {name: field for name, field in base.attributes.items() if "instance-attribute" in field.labels}
        for section in base.docstring.parse("google") if base.docstring else []:
            if section.kind.value == "attributes":
                meanings |= {entry.name: entry for entry in section.value}
    rows = [
        griffe.DocstringParameter(
            name, description=meanings[name].description, annotation=_type(field), value=_default(field)
        )
        for name, field in fields.items()
        if not name.startswith("_")
    ]
    constants = [entry for name, entry in meanings.items() if name not in fields]
    others = [griffe.DocstringSectionAttributes(constants, "Class attributes:")] if constants else []
    return griffe.DocstringSectionParameters(rows, "Settings:"), others


def _type(field):
    return " | ".join(BOUNDED.get(part, part) for part in str(field.annotation).split(" | "))


def _default(field):
    return "{}" if "default_factory=dict" in str(field.value) else field.value
