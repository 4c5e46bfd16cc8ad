"""HTML in which text stays text: only what these functions return is taken for markup."""

import html
from collections.abc import Iterable, Sequence


class Markup(str):
    pass


def tag(name: str, /, *content: object, **attributes: object) -> Markup:
    """An attribute named with a trailing underscore, such as class_, loses it."""
    pairs = "".join(f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items())
    inner = "".join(item if isinstance(item, Markup) else html.escape(str(item)) for item in content)
    return Markup(f"<{name}{pairs}>" if name in ("img", "meta") else f"<{name}{pairs}>{inner}</{name}>")


def table(header: Sequence[object], rows: Iterable[Sequence[object]], class_: str = "figures") -> Markup:
    """Each row begins with its heading. A cell that is markup must be a whole `td`."""
    top = tag("thead", tag("tr", *(tag("th", cell, scope="col") for cell in header))) if header else ""
    body = (
        tag(
            "tr",
            tag("th", first, scope="row"),
            *(cell if isinstance(cell, Markup) else tag("td", cell) for cell in rest),
        )
        for first, *rest in rows
    )
    return tag("div", tag("table", top, tag("tbody", *body), class_=class_), class_="scrolls")


def section(title: str, *content: object) -> Markup:
    return tag("section", tag("h2", title), *content)
