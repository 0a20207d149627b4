"""How a table of calls is written, and how a call's arguments are walked."""


def call(*args, **kwargs):
    return args, kwargs


def all_of(names, value):
    return dict.fromkeys(names.split(), value)


def each_of(names, *calls):
    return all_of(names, calls)


def leaves(tree):
    """Not the package's walker: the tests of a result must not depend on it to find the result."""
    if isinstance(tree, list | tuple):
        return [leaf for item in tree for leaf in leaves(item)]
    return [tree]


def map_leaves(change, tree):
    if isinstance(tree, dict):
        return {key: map_leaves(change, item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        items = [map_leaves(change, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return change(tree)
