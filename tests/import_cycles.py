"""Name each circle of imports among the packages' files, imports inside functions included, and exit 1 if any.

usage: python tests/import_cycles.py [PACKAGE]...
"""

import sys

import grimp


def circles(packages):
    """Return, for each import that lies on a circle, the shortest such circle, starting at its first file by name."""
    graph, found = grimp.build_graph(*packages, cache_dir=None), set()
    for module in graph.modules:
        for imported in graph.find_modules_directly_imported_by(module) - {module}:
            if chain := graph.find_shortest_chain(imported, module):
                first = chain.index(min(chain))
                found.add(chain[first:] + chain[: first + 1])
    return sorted(found)


if __name__ == "__main__":
    found = circles(sys.argv[1:] or ["attrbank", "attrbank_cli"])
    for circle in found:
        print(" -> ".join(circle))
    print(f"Circles of imports: {len(found)}")
    sys.exit(bool(found))
