"""import-linter holds the packages in their layers. This holds the files."""

import graphlib

import grimp


def test_no_file_imports_itself_by_way_of_others():
    graph = grimp.build_graph("covey", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 300
