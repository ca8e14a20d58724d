"""Write the docs' tables of options from the code. `make docs` runs this, and a test fails while a table is stale.

Usage: python tests/doc_tables.py [PAGE...], as in docs/offline.md. Without a page, it writes them all.
"""

import sys
from pathlib import Path

from covey import runtime
from covey.rllib import options
from covey.rllib.names import ALGORITHMS, options_of
from covey.tune import progress_reporter, tune

ROOT = Path(__file__).parents[1]
OFF_POLICY = ("DQN", "SAC", "TD3", "DDPG")
# Each of these holds a dict of options, which its page explains below the table.
GROUPS_OF_OPTIONS = ("model", "replay_buffer_config", "exploration_config", "optimization")


def as_code(names):
    return ", ".join(f"`{name}`" for name in names)


def default_text(defaults, key):
    if key not in defaults:
        return "-"
    if key in GROUPS_OF_OPTIONS:
        return "see below"
    return repr(defaults[key])


def shared_options():
    ppo = options_of("PPO")
    defaults = ppo.default_config()
    methods = options.SUPPORTED | {f"{method} (PPO's)": keys for method, keys in ppo.supported.items()}
    rows = [["Method", "Option", "Default", "Also spelled"]]
    for method, keys in methods.items():
        label = method
        for key, spellings in keys.items():
            rows.append([label, f"`{key}`", default_text(defaults, key), as_code(spellings)])
            label = ""
    return rows


def model_options():
    defaults = options_of("PPO").default_config()["model"]
    return [["Option of the model", "Default"], *([f"`{key}`", repr(value)] for key, value in defaults.items())]


def unsupported_options(kind, shared):
    """`kind` is "inert" or "refused". The groups that only some algorithms have follow the shared ones."""
    algorithms_by_group = {}
    for algorithm in ALGORITHMS:
        for group in getattr(options_of(algorithm), kind):
            algorithms_by_group.setdefault((as_code(group.defaults), group.reason), []).append(algorithm)
    rows = [["Options", "Why"], *([as_code(group.defaults), group.reason] for group in shared)]
    for (names, reason), algorithms in algorithms_by_group.items():
        rows.append([f"{', '.join(algorithms)}: {names}", reason])
    return rows


def inert_arguments():
    functions = {"tune.run": tune, "init": runtime, "CLIReporter": progress_reporter}
    return [["Function", "Arguments"], *([name, as_code(home.INERT_ARGUMENTS)] for name, home in functions.items())]


def differing_keys(algorithms, usual):
    """The options that one of `algorithms` has and `usual` lacks, or has with another default."""
    declared, differing = [], set()
    for algorithm in algorithms:
        table = options_of(algorithm)
        declared += table.keys.values()
        for key, value in table.default_config().items():
            if key in table.keys and key != "model" and (key not in usual or value != usual[key]):
                differing.add(key)
    return sorted(differing, key=declared.index)


def default_cells(algorithms, key):
    return [default_text(options_of(algorithm).default_config(), key) for algorithm in algorithms]


def off_policy_options():
    of_ppo = options_of("PPO").default_config()
    shared = {key: of_ppo[key] for method in options.SUPPORTED.values() for key in method}
    spellings = {}
    for algorithm in OFF_POLICY:
        for keys in options_of(algorithm).supported.values():
            spellings |= keys
    rows = [["Option", *OFF_POLICY, "Also spelled"]]
    for key in differing_keys(OFF_POLICY, shared):
        rows.append([f"`{key}`", *default_cells(OFF_POLICY, key), as_code(spellings.get(key, ()))])
    return rows


def other_defaults(algorithms, like, headings=None):
    """Where the defaults of `algorithms` differ from those of the algorithm `like`."""
    rows = [["Option", *(headings or algorithms)]]
    for key in differing_keys(algorithms, options_of(like).default_config()):
        if key not in GROUPS_OF_OPTIONS:
            rows.append([f"`{key}`", *default_cells(algorithms, key)])
    return rows


def tables():
    """By page, each table with the heading of its section. A table's first row holds its column headings."""
    return {
        "docs/from-ray.md": [
            ("Options", shared_options()),
            ("Options", model_options()),
            ("Options with no effect", unsupported_options("inert", options.INERT + options.MODEL_INERT)),
            ("Options that are refused", unsupported_options("refused", options.REFUSED + options.MODEL_REFUSED)),
            ("Arguments with no effect", inert_arguments()),
        ],
        "docs/off-policy.md": [("Options", off_policy_options())],
        "docs/algorithms.md": [
            ("Learning while sampling", other_defaults(["APEX"], "DQN", ["Default"])),
            ("Options", other_defaults(["APPO", "IMPALA", "A2C", "A3C", "PG"], "PPO")),
        ],
        "docs/offline.md": [
            ("IQL and CQL", other_defaults(["IQL", "CQL"], "PPO")),
            ("BC and MARWIL", other_defaults(["BC", "MARWIL"], "PPO")),
        ],
    }


def with_tables(text, tables_of_page):
    """Each table replaces the first one that has its column headings, after its section's heading."""
    lines = text.split("\n")
    for heading, rows in tables_of_page:
        header, *body = (f"| {' | '.join(row)} |" for row in rows)
        start = lines.index(header, lines.index(f"## {heading}"))
        end = start
        while lines[end].startswith("|"):
            end += 1
        lines[start:end] = [header, "|---" * len(rows[0]) + "|", *body]
    return "\n".join(lines)


def main(pages):
    tables_by_page = tables()
    for page in pages or tables_by_page:
        path = ROOT / page
        text = with_tables(path.read_text(encoding="utf-8"), tables_by_page[page])
        path.write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
