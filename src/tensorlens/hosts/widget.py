"""A result as an ipywidgets widget: requests in, answers out."""

from __future__ import annotations

import base64
import gzip
from typing import ClassVar

import anywidget
import ipywidgets
import traitlets

from tensorlens.core.text import Json
from tensorlens.hosts import assets, session
from tensorlens.hosts.forms import forms
from tensorlens.hosts.kernel import KERNEL
from tensorlens.hosts.messages import Question
from tensorlens.hosts.requests import Gone, respond
from tensorlens.results.base import Answerer, Result


class Shared(anywidget.AnyWidget):
    """What all views of a kernel share: one copy of the script, and word that a cell has run."""

    _esm = "export default {};"
    script = traitlets.Unicode().tag(sync=True)
    current: ClassVar[Shared | None] = None

    @classmethod
    def get(cls) -> Shared:
        if cls.current is None or cls.current.comm is None:
            # Compressed, since a notebook that saves its widgets' state saves this too.
            packed = gzip.compress(assets.read("views.js").encode(), mtime=0)
            cls.current = cls(script=base64.b64encode(packed).decode())
        return cls.current

    @classmethod
    def announce_cell(cls) -> None:
        if cls.current is not None and cls.current.comm is not None:
            cls.current.send({"type": "ran"})


KERNEL.after_cell.append(Shared.announce_cell)


class ResultWidget(anywidget.AnyWidget):
    """The view of a result. `selection` is what the user chose in it, as `{"index": [1, 2]}`."""

    selection = traitlets.Dict().tag(sync=True)
    _first_view = traitlets.Dict().tag(sync=True)
    _shared = traitlets.Instance(Shared).tag(sync=True, **ipywidgets.widget_serialization)

    def __init__(self, result: Result, source: Answerer, is_own: bool = False) -> None:
        """The user's own widget keeps its result, until it is closed."""
        self._esm = assets.read("widget.js")
        self._source, self._own = source, result if is_own else None
        KERNEL.watch(session.shell())
        layout = ipywidgets.Layout(min_width="0", width="100%")
        super().__init__(_first_view=result._view(), _shared=Shared.get(), layout=layout)
        self.on_msg(self._receive)

    def forms(self, result: Result, own: bool = False) -> Json:
        return forms(result, self._first_view, [self.model_id, self._shared.model_id], own)

    def _repr_mimebundle_(self, **_: object) -> tuple[Json, Json] | None:
        if self._own is None:
            return super()._repr_mimebundle_()
        return self.forms(self._own, own=True), self.metadata()

    def metadata(self) -> Json:
        """Return what anywidget says of an output. Colab finds its widget manager by that."""
        found = super()._repr_mimebundle_()
        return found[1] if found else {}

    def _receive(self, _: object, message: Question, buffers: object) -> None:
        if reply := respond(self._source, message):
            self.send(reply)

    def close(self) -> None:
        self._source, self._own = _Closed(), None
        super().close()


class _Closed(Answerer):
    def _answer(self, method: str, params: Json) -> Json:
        raise Gone("The widget was closed.")
