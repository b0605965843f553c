"""The package's import graph."""

import graphlib

import grimp


def test_modules_have_no_import_cycle():
    # This counts imports inside functions and under TYPE_CHECKING too.
    graph = grimp.build_graph("wayfare", cache_dir=None)
    dependencies = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(graphlib.TopologicalSorter(dependencies).static_order()) == graph.modules
