"""Whether a value is made and never used: it goes only through variables and returns, to a variable that none reads."""

import ast

from covey.compat.ray.scan.origins import Definition, Origins


def is_dropped(origins: Origins, node: ast.AST, place: tuple[int, ...] = (), seen: tuple[ast.AST, ...] = ()) -> bool:
    """`place` has the value's index in each tuple around it, if `node` gives such a tuple."""
    if node in seen:
        return True
    if not isinstance(node, ast.expr) or isinstance(node, ast.Constant):  # a name as text, or in a renaming import
        return False
    next_nodes: list[ast.AST]
    match parent := origins.project.parents[node]:
        case ast.Tuple(items) if not any(isinstance(item, ast.Starred) for item in items):
            next_nodes, place = [parent], (items.index(node), *place)
        case ast.Assign([ast.Name(name)]) if not isinstance(origins.project.parents[parent], ast.ClassDef):
            next_nodes = origins.uses[name]
        case ast.Assign([ast.Tuple(targets)]) if place and place[0] < len(targets):
            if not all(isinstance(target, ast.Name) for target in targets):
                return False
            next_nodes, place = origins.uses[ast.unparse(targets[place[0]])], place[1:]
        case ast.Return():
            next_nodes = _calls_around(origins, parent)
            if not next_nodes:
                return False
        case _:
            return False
    return all(is_dropped(origins, one, place, (*seen, node)) for one in next_nodes)


def _calls_around(origins: Origins, statement: ast.Return) -> list[ast.AST]:
    """Each call of the function that it is in. Empty if that may be called in some other way too."""
    function = next(one for one in origins.project.ancestors(statement) if isinstance(one, Definition))
    if function.decorator_list or isinstance(origins.project.parents[function], ast.ClassDef):
        return []
    uses = origins.uses[function.name]
    calls = [origins.project.parents[use] for use in uses]
    return calls if all(getattr(call, "func", None) is use for call, use in zip(calls, uses, strict=True)) else []
