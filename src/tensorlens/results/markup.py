"""Script-free HTML for saved outputs. Every argument is text, and is escaped here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from tensorlens.arrays import Badge


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def folded(title: str, sentences: Sequence[str]) -> str:
    inner = "".join(map(paragraph, sentences))
    return inner and f"<details><summary>{escape(title)}</summary>{inner}</details>"


def preformatted(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"


def heading(name: str, badges: Iterable[Badge]) -> str:
    labels = (f'<span title="{escape(b.explanation)}">{escape(b.label)}</span>' for b in badges)
    return f"<p><b>{escape(name)}</b> {' · '.join(labels)}</p>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def cells(tag: str, texts: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"

    body = "".join(cells("td", row) for row in rows)
    return (
        '<table style="font-family: monospace; text-align: right; border-spacing: 1em 0">'
        f"<thead>{cells('th', header)}</thead><tbody>{body}</tbody></table>"
    )


def facts(values: Mapping[str, str]) -> str:
    pairs = (f"<dt>{escape(label)}</dt><dd>{escape(text)}</dd>" for label, text in values.items())
    return f"<dl>{''.join(pairs)}</dl>"


def fragment(*parts: str) -> str:
    # The class keeps MathJax from reading dollar signs in the user's text as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def report(sentences: Iterable[str], header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a fragment of paragraphs, and then a table unless it has no rows."""
    return fragment(*map(paragraph, sentences), table(header, rows) if rows else "")
