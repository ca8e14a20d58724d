"""What a script's command-line arguments are when none is given, read from its calls of argparse."""

import ast
import collections


class CommandLine:
    def __init__(self) -> None:
        self.defaults: dict[str, list[ast.expr]] = collections.defaultdict(list)
        self.required: dict[str, list[ast.expr]] = {}  # each with its choices, if they are written out

    def add(self, call: ast.Call) -> None:
        """`call` is one of `add_argument`. A switch, or an optional argument, has a default without saying so."""
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        texts = {name: str(value.value) for name, value in given.items() if isinstance(value, ast.Constant)}
        flags = [str(flag.value) for flag in call.args if isinstance(flag, ast.Constant)]
        name = texts.get("dest") or max(flags, key=len, default="").lstrip("-").replace("-", "_")
        is_positional = not any(flag.startswith("-") for flag in flags) and texts.get("nargs") not in ("?", "*")
        if is_positional or texts.get("required") == "True":
            self.required[name] = getattr(given.get("choices"), "elts", [])
        elif "default" in given:
            self.defaults[name].append(given["default"])
        else:
            unsaid = {"store_true": False, "store_false": True}.get(texts.get("action", ""))
            self.defaults[name].append(ast.copy_location(ast.Constant(unsaid), call))

    def is_default(self, node: object) -> bool:
        return any(node in defaults for defaults in self.defaults.values())
