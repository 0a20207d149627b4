"""The result of `tl.inspect` on a dict, a list or a model."""

from __future__ import annotations

from functools import partial

from tensorlens.analysis.inspection.fingerprint import fingerprints, workload_of_all
from tensorlens.analysis.inspection.statistics import statistics
from tensorlens.analysis.inspection.values import AUTOMATIC_LIMIT, has_numbers, is_cheap, workload
from tensorlens.analysis.memory.buffers import buffers_of, connections
from tensorlens.arrays import Array, adapt, named_leaves, type_name
from tensorlens.arrays.containers import plain_members
from tensorlens.core.text import Json, json_number
from tensorlens.core.trees import walk
from tensorlens.core.work import Work, finish, part
from tensorlens.files.checkpoints import Checkpoint
from tensorlens.results import figures, markup
from tensorlens.results.base import SCHEMA, Result
from tensorlens.results.inspection.array import Inspection, Neighbours, save_members
from tensorlens.results.inspection.readings import basic_data, stats_texts
from tensorlens.results.saving import EmbeddedArrays, Saved
from tensorlens.results.wording import aligned, listing, plural, shortened, size_text, titled

FIRST_ROWS = 60  # in the first view, which is saved with the notebook


def open_container(x: object) -> tuple[dict[str, Array], list[str]]:
    """Return a container's arrays by path, and a note on each thing that is not one."""
    arrays, others = {}, []
    for path, leaf in named_leaves(x).items():
        try:
            arrays[path] = adapt(leaf)
        except TypeError:
            others.append(f"{shortened(path, 60)} ({type_name(leaf)})")
    return arrays, others


class ContainerInspection(Result):
    """The arrays in a container. `items` has an `Inspection` for each, by its path."""

    def __init__(self, x: object, name: str | None = None, neighbours: Neighbours = dict) -> None:
        self.name = name
        self._given = x
        self._made_by = partial(ContainerInspection, name=name, neighbours=neighbours), (x,)
        self._neighbours = neighbours
        self._members: list[tuple[str, object]] | None = None
        self._open()

    def _open(self) -> None:
        """Look again if it holds other objects: `model.double()` replaces a model's buffers."""
        nodes = walk([("", self._given)], plain_members)
        members = [(node.path, node.value) for node in nodes if node.is_leaf]
        known, self._members = self._members, members
        if known is None or _identities(known) != _identities(members):
            self._adapted, self._others = open_container(self._given)
            within = self.name or ""
            self._items = {
                path: Inspection(array, path, self._neighbours, within)
                for path, array in self._adapted.items()
            }

    @property
    def items(self) -> dict[str, Inspection]:
        self._open()
        return self._items

    def _now(self) -> dict[str, Array]:
        self._open()
        return {path: array.again() for path, array in self._adapted.items()}

    @property
    def tied(self) -> list[list[str]]:
        """Lists of paths that are one array, or are connected by shared bytes."""
        return _tied(self._now())

    def _sentences(self, arrays: dict[str, Array]) -> list[str]:
        held = sum(b.size for b in buffers_of({p: a.info.regions for p, a in arrays.items()}))
        distinct = {_identity(array): array.info.size for array in arrays.values()}
        values = plural(sum(distinct.values()), "value")
        once = ", tied ones counted once" if len(distinct) < len(arrays) else ""
        kind = "checkpoint" if isinstance(self._given, Checkpoint) else type_name(self._given)
        what = f"{kind} with {plural(len(arrays), 'array')}"
        sentences = [titled(self.name, f"{what}: {values} in {size_text(held)}{once}.")]
        if lazy := [shortened(path, 60) for path, array in arrays.items() if array.info.lazy]:
            sentences.append(f"Lazy, so not counted in those bytes: {listing(lazy)}.")
        tied = _tied(arrays)
        for group in tied[:5]:
            same = len({_identity(arrays[path]) for path in group}) == 1
            verb = "are tied: they are one array" if same else "are connected by shared memory"
            sentences.append(shortened(f"{listing(group)} {verb}.", 400))
        if tied[5:]:
            sentences.append(f"{plural(len(tied) - 5, 'more group')} of arrays share memory.")
        if converted := [shortened(p, 60) for p, array in arrays.items() if array.converted]:
            sentences.append(f"Converted to numpy: {listing(converted)}.")
        if self._others:
            sentences.append(f"Left out, since they are not arrays: {listing(self._others)}.")
        return [*sentences, *(self._given.notes if isinstance(self._given, Checkpoint) else ())]

    def _table(self, most: int) -> tuple[list[str], list[str], list[list[str]]]:
        arrays = self._now()
        rows = _rows(arrays, most)
        header = ["path", "dtype", "shape", "device"]
        cells = [[row["name"], row["dtype"], row["shape"], row["device"]] for row in rows]
        if _is_cheap(arrays):
            found = finish(_statistics(arrays, most))
            names = [n for n in ("min", "max", "nan", "inf") if any(n in texts for texts in found)]
            header += names
            for line, texts in zip(cells, found, strict=True):
                line += [texts.get(name, "") for name in names]
        if len(arrays) > most:
            cells.append([f"and {len(arrays) - most:,} more", *[""] * (len(header) - 1)])
        return self._sentences(arrays), header, cells

    @property
    def summary(self) -> str:
        sentences, header, cells = self._table(30)
        return "\n".join([*sentences, *(aligned([header, *cells]) if cells else [])])

    def to_dict(self) -> Json:
        arrays = self._now()
        return {
            "schema": SCHEMA,
            "kind": "container",
            "name": self.name,
            "items": {
                p: basic_data(x.info) | {"converted": x.converted} for p, x in arrays.items()
            },
            "tied": _tied(arrays),
            "left_out": self._others,
        }

    def plot(self, ax: figures.Axes | None = None) -> figures.Figure:
        """Draw the sizes of the largest arrays."""
        largest = sorted(self._now().items(), key=lambda item: -item[1].info.size)[:30]
        figure, ax = figures.canvas(ax, (6.4, 1.2 + 0.25 * len(largest)))
        ax.barh(range(len(largest)), [float(array.info.size) for _, array in largest])
        names = [figures.literal(shortened(path, 40)) for path, _ in largest]
        ax.set_yticks(range(len(largest)), names)
        ax.set(xlabel="values", title=figures.literal(self.name or type_name(self._given)))
        ax.invert_yaxis()
        return figure

    def _static_html(self) -> str:
        return markup.report(*self._table(FIRST_ROWS))

    def _view(self) -> Json:
        arrays = self._now()
        cheap = _is_cheap(arrays)
        return _revision(arrays) | {
            "kind": "container",
            "name": self.name and shortened(self.name, 200),
            "sentences": self._sentences(arrays),
            "rows": _rows(arrays, FIRST_ROWS),
            "stats": finish(_statistics(arrays, FIRST_ROWS)) if cheap else None,
            "total": len(arrays),
            "workload": sum(workload(array.info) for array in arrays.values()),
        }

    def _save(self, embedded: EmbeddedArrays) -> Saved:
        arrays = self._now()
        saved = Saved(self._view() | self._answer_rows())
        save_members(saved, arrays, self._items.__getitem__, embedded)
        known = {path: child.view["stats"] for path, child in saved.children.items()}
        saved.view["stats"] = [
            finish(_statistics({path: array}, 1))[0] if known.get(path) is None else known[path]
            for path, array in arrays.items()
        ]
        return saved

    def _answer_rows(self) -> Json:
        arrays = self._now()
        return {"rows": _rows(arrays, len(arrays))}

    def _answer_stats(self) -> Work[Json]:
        arrays = self._now()
        return {"stats": (yield from _statistics(arrays, len(arrays)))}

    def _answer_revision(self) -> Json:
        return _revision(self._now())

    def _child(self, key: str) -> Result:
        return self.items[key]


def _identities(members: list[tuple[str, object]]) -> list[tuple[str, int]]:
    return [(path, id(member)) for path, member in members]


def _identity(array: Array) -> object:
    """Return what is equal for two views of the very same elements."""
    info = array.info
    return (info.regions, info.dtype) if info.regions and info.size else id(array.raw)


def _tied(arrays: dict[str, Array]) -> list[list[str]]:
    regions = {path: array.info.regions for path, array in arrays.items()}
    # Arrays without memory, such as a model's on the meta device, are tied by being one object.
    unplaced: dict[int, list[str]] = {}
    for path, array in arrays.items():
        if not array.info.regions and array.info.shape:
            unplaced.setdefault(id(array.raw), []).append(path)
    same = [paths for paths in unplaced.values() if len(paths) > 1]
    return connections(regions, buffers_of(regions)).groups + same


def _rows(arrays: dict[str, Array], most: int) -> list[Json]:
    groups = {path: group for group in _tied(arrays) for path in group}
    rows = []
    for path, array in list(arrays.items())[:most]:
        info = array.info
        others = [other for other in groups.get(path, ()) if other != path]
        same = [other for other in others if _identity(arrays[other]) == _identity(array)]
        rows.append(
            {
                "key": path,
                "name": shortened(path, 100),
                "dtype": shortened(info.dtype, 40),
                "shape": str(info.shape),
                "device": info.device,
                "size": json_number(info.size),
                "tied": shortened(listing(same), 120),
                "shares": bool(others),
            }
        )
    return rows


def _is_cheap(arrays: dict[str, Array]) -> bool:
    return workload_of_all(arrays.values()) <= AUTOMATIC_LIMIT and all(
        is_cheap(a.info) for a in arrays.values()
    )


def _statistics(arrays: dict[str, Array], most: int) -> Work[list[dict[str, str]]]:
    found, done, total = [], 0.0, workload_of_all(arrays.values())
    for array in list(arrays.values())[:most]:
        share = workload_of_all([array]) / total
        stats = yield from part(statistics(array), done, done + share)
        found.append(stats_texts(stats, array.info) if has_numbers(array.info) else {})
        done += share
    return found


def _revision(arrays: dict[str, Array]) -> Json:
    now = fingerprints(arrays)
    return {"revision": now.digest, "complete": now.complete}
