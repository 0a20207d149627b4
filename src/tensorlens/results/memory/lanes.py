"""The map's picture as data: each buffer, with a lane for each array in it."""

from __future__ import annotations

from tensorlens.analysis.memory.buffers import HeldBuffer
from tensorlens.analysis.memory.layout import runs_of, touched_bytes
from tensorlens.analysis.memory.overlap import Sharing, overlap
from tensorlens.arrays import Region
from tensorlens.core.text import Json
from tensorlens.results.memory.survey import Survey
from tensorlens.results.wording import listing, shortened, size_text

MAX_RUNS = 64  # stretches drawn for one array; more are merged and hatched


def lane_count(survey: Survey) -> int:
    return sum(len(buffer.members) for buffer in survey.buffers) + len(survey.unplaced)


def drawn(survey: Survey, most: int) -> list[Json]:
    """Describe up to `most` lanes: buffers with something to tell first, then by size."""

    def rank(buffer: HeldBuffer) -> tuple[bool, int]:
        name, *others = buffer.names
        return not (others or buffer.needed is not None or name in survey.unsafe), -buffer.size

    found: list[Json] = []
    for buffer in sorted(survey.buffers, key=rank):
        if most <= 0:
            return found
        lanes = [_lane(survey, buffer, *member) for member in buffer.members[:most]]
        most -= len(lanes)
        where = "mapped" if buffer.mapped else f"on {buffer.device}"
        found.append(
            {
                "title": f"{size_text(buffer.size)} {where}",
                "address": hex(buffer.address) if buffer.address else None,
                "wasteful": buffer.needed is not None,
                "lanes": lanes,
            }
        )
    if lanes := [_label(survey, name) for name in survey.unplaced[:most]]:
        found.append({"title": "no buffer", "address": None, "wasteful": False, "lanes": lanes})
    return found


def _label(survey: Survey, name: str, part: str = "") -> Json:
    info = survey.arrays[name].info
    what = " ".join(filter(None, (info.library, info.sparse, info.dtype, str(info.shape))))
    what = f"{part} of {what}" if part else what
    return {"key": name, "name": shortened(name, 80), "what": shortened(what, 80), "bytes": None}


def _lane(survey: Survey, buffer: HeldBuffer, name: str, region: Region) -> Json:
    runs, touched = runs_of(region, MAX_RUNS), touched_bytes(region)
    low, high = (end - buffer.address for end in region.span)
    partners = {
        other: None
        for other, theirs in (buffer.members if name in survey.group_of else ())
        if other != name and overlap(region, theirs) is Sharing.YES
    }
    placement = {
        "touched": f"up to {size_text(high - low)}" if touched is None else size_text(touched),
        "span": f"bytes {low:,} to {high - 1:,}" if high > low else "no bytes",
        "starts": [round((start - buffer.address) / buffer.size, 4) for start in runs.starts],
        "length": round(runs.length / buffer.size, 4),
        "solid": runs.solid,
        "shares": shortened(listing(list(partners)), 120),
        "unsafe": survey.unsafe.get(name) is Sharing.YES,
    }
    return _label(survey, name, region.part) | {"bytes": placement}
