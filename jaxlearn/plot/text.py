"""Users' text in a picture, drawn as it is written."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text


def set_plain(text: "Text", value: Any) -> None:
    """Set the text, where "$" would otherwise start mathematics."""
    text.set(text=str(value), parse_math=False, usetex=False)


def plain_legend(ax: "Axes", handles: Sequence[Any], names: Sequence[Any], **options: Any) -> None:
    """A legend that also keeps a name that starts with "_", which matplotlib would drop."""
    legend = ax.legend(handles, ["x"] * len(names), fontsize="small", **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        set_plain(text, name)
