"""A report: one self-contained HTML page, its figures as PNG and PDF, and its tables as CSV."""

import base64
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata, resources
from os import PathLike
from pathlib import Path
from typing import Any

lazy import jinja2
lazy import pandas as pd
lazy import xarray as xr
lazy from matplotlib import style
lazy from matplotlib.axes import Axes
lazy from matplotlib.backends.backend_agg import FigureCanvasAgg
lazy from matplotlib.figure import Figure
lazy from PIL import Image

from fractaldist.reports.directory import ReportDirectory

_DPI = 150
_RC_PARAMS = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "pdf.fonttype": 42,  # TrueType: journals reject matplotlib's default, Type 3
}
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
# In characters. A table whose minimum width exceeds a medium's is laid out row by row there.
_MAX_TABLE_WIDTHS = {"phone": 40, "paper": 90}
_MAX_WORD_LENGTH, _CELL_PADDING = 20, 3
_MAX_WIDE_PANELS = 3  # in a row with more, two panels fit side by side on a phone


class Page:
    """A report, to which you add sections, text, figures and tables in reading order.

    All text is escaped. A page replaces only files that the same `command` wrote and that are
    unchanged since. It rejects a directory in which such a file was edited, and a new one that
    already has an ``index.html`` or files in ``figures/`` or ``tables/``.

    Parameters
    ----------
    folder : str or path-like
        The output directory.
    title : str
        The page's heading.
    command : str, default "Page"
        The name under which the files are recorded.

    See Also
    --------
    fit, reproduce, study : Write the package's own reports.
    """

    def __init__(self, folder: str | PathLike[str], title: str, *, command: str = "Page") -> None:
        self.directory = ReportDirectory(folder, command)
        self.folder, self.title = self.directory.path, title
        self._elements: list[dict[str, Any]] = []
        self._insert_index = 0
        self._opening_sentences: list[str] = []
        self._unsaved_figures: list[tuple[Figure, str, Any]] = []
        self._phone_pngs: dict[Path, bytes] = {}
        self.directory.create()

    def open_with(self, sentence: str) -> None:
        """Put the main finding below the title.

        Parameters
        ----------
        sentence : str
            The finding.
        """
        self._opening_sentences.append(sentence)

    def section(self, title: str) -> None:
        """Begin a section.

        Parameters
        ----------
        title : str
            The section's heading.
        """
        self._add_element("section", text=title)

    def text(self, paragraph: str) -> None:
        """Add a paragraph.

        Parameters
        ----------
        paragraph : str
            Plain text.
        """
        self._add_element("text", text=paragraph)

    @contextmanager
    def at_top(self) -> Iterator[None]:
        """Insert what the ``with`` block adds before all other elements, as for a summary.

        Yields
        ------
        None
            Nothing to bind.
        """
        self._insert_index = 0
        yield
        self._insert_index = len(self._elements)

    @contextmanager
    def figure(self, name: str, caption: str) -> Iterator[Axes]:
        """Add a figure, which is saved as ``figures/NAME.png`` and ``.pdf``.

        Parameters
        ----------
        name, caption : str
            The files' stem, and the caption.

        Yields
        ------
        matplotlib.axes.Axes
            The axes to draw on.
        """
        with self.panels(name, caption, 1) as (ax,):
            yield ax

    @contextmanager
    def panels(self, name: str, caption: str, columns: int, rows: int = 1) -> Iterator[list[Axes]]:
        """Add a figure with a grid of axes.

        Parameters
        ----------
        name, caption : str
            As for `figure`.
        columns : int
            The number of columns.
        rows : int, default 1
            The number of rows.

        Yields
        ------
        list of matplotlib.axes.Axes
            The axes, in row-major order.
        """
        width, row_height = (5.2, 3.6) if columns == 1 else (min(4.6 * columns, 11.0), 3.5)
        with style.context(["default", _RC_PARAMS]):
            figure = Figure((width, row_height * rows), _DPI)
            figure.set_layout_engine("constrained", wspace=0.06, h_pad=0.08)
            grid = figure.subplots(rows, columns, squeeze=False)
            yield list(grid.flat)
        self._unsaved_figures.append((figure, name, grid))
        self.image(self.folder / "figures" / f"{name}.png", caption, wide=columns > 1)

    def save_figures(self) -> None:
        """Render the figures so far, for example while a sweep runs. `write` also does so."""
        with style.context(["default", _RC_PARAMS]):
            while self._unsaved_figures:
                figure, name, grid = self._unsaved_figures.pop(0)
                path = _save_figure(self.directory, figure, name)
                if grid.shape[1] > 1 and all(ax.get_visible() and ax.axes for ax in grid.flat):
                    self._phone_pngs[path] = _stack_panels(path, grid)

    def image(self, path: Path, caption: str, wide: bool = False) -> None:
        """Embed an image file.

        Parameters
        ----------
        path : pathlib.Path
            A PNG or GIF file.
        caption : str
            The caption.
        wide : bool, default False
            Whether it spans the page's full width.
        """
        self._add_element("figure", text=caption, path=path, wide=wide)

    def table(
        self, name: str, caption: str, rows: pd.DataFrame, shown: pd.DataFrame | None = None
    ) -> None:
        """Display a table, and save it in full precision as ``tables/NAME.csv``.

        Parameters
        ----------
        name, caption : str
            The file's stem, and the caption.
        rows : pandas.DataFrame
            The table to save.
        shown : pandas.DataFrame, optional
            The table to display. By default, `rows`.
        """
        self.numbers(name, rows)
        self.show(caption, rows if shown is None else shown)

    def show(self, caption: str, rows: pd.DataFrame, marks: Sequence[str] | None = None) -> None:
        """Display a table without saving it.

        Parameters
        ----------
        caption : str
            The caption.
        rows : pandas.DataFrame
            The table.
        marks : sequence of str, optional
            A CSS class for each row. "disagrees" and "undecided" are highlighted.
        """
        cells = [[_format_cell(value) for value in row] for row in rows.itertuples(index=False)]
        titles = list(map(str, rows.columns))
        min_width = sum(
            _CELL_PADDING + max(map(_get_min_width, [title, *(row[i]["text"] for row in cells)]))
            for i, title in enumerate(titles)
        )
        classes = [f"stacked-on-{m}" for m, width in _MAX_TABLE_WIDTHS.items() if min_width > width]
        body = list(zip(cells, marks or [""] * len(cells), strict=True))
        self._add_element("table", text=caption, columns=titles, rows=body, classes=classes)

    def numbers(self, name: str, rows: pd.DataFrame | xr.Dataset) -> None:
        """Save a table as ``tables/NAME.csv`` without displaying it.

        Parameters
        ----------
        name : str
            The file's stem.
        rows : pandas.DataFrame or xarray.Dataset
            The table. A Dataset is flattened, without the cells that have no sessions.
        """
        if isinstance(rows, xr.Dataset):
            dataset = rows if rows.dims else rows.expand_dims("row")
            rows = dataset.to_dataframe().reset_index(drop=not rows.dims)
            rows = rows[rows["sessions_used"] > 0] if "sessions_used" in rows else rows
        csv = rows.map(_escape_formula).rename(columns=_escape_formula).to_csv(index=False)
        # Excel needs the byte-order mark to decode the file as UTF-8.
        self.directory.write_file(f"tables/{name}.csv", csv.encode("utf-8-sig"))

    def write(self) -> Path:
        """Write ``index.html``, with the figures embedded.

        Returns
        -------
        pathlib.Path
            The path of the file.
        """
        self.save_figures()
        template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        html = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
            title=self.title,
            opening_sentences=self._opening_sentences,
            elements=self._elements,
            phone_pngs=self._phone_pngs,
            version=metadata.version("fractaldist"),
            encode_data_url=_encode_data_url,
        )
        return self.directory.write_file("index.html", html.encode())

    def _add_element(self, kind: str, **fields: Any) -> None:
        self._elements.insert(self._insert_index, {"kind": kind, **fields})
        self._insert_index += 1


def _save_figure(directory: ReportDirectory, figure: Figure, name: str) -> Path:
    # Lay the figure out once: each `savefig` would otherwise measure all its text again.
    FigureCanvasAgg(figure)
    if layout := figure.get_layout_engine():
        layout.execute(figure)
    figure.set_layout_engine(None)
    png_name, pdf_name = f"figures/{name}.png", f"figures/{name}.pdf"
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png")
    # Rendering the PDF is the slowest step. It is skipped if the PNG is unchanged, which is valid
    # because the old PNG is deleted before the PDF is written, and the new one written after it.
    png_path, pdf_path = directory.path / png_name, directory.path / pdf_name
    if pdf_path.is_file() and png_path.is_file() and png_path.read_bytes() == png.getvalue():
        pdf.write(pdf_path.read_bytes())
    else:
        directory.remove_file(png_name)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    directory.write_file(pdf_name, pdf.getvalue())
    return directory.write_file(png_name, png.getvalue())


def _stack_panels(png_path: Path, grid: Any) -> bytes:
    """Crop a figure's PNG between its grid of axes, and return the panels in one column, or two."""
    with Image.open(png_path) as png:
        lefts = [min(ax.get_tightbbox().x0 for ax in column) - 4 for column in grid.T[1:]]
        tops = [png.height - max(ax.get_tightbbox().y1 for ax in row) - 4 for row in grid[1:]]
        panels = [
            png.crop((left, top, right, bottom))
            for top, bottom in itertools.pairwise([0, *tops, png.height])
            for left, right in itertools.pairwise([0, *lefts, png.width])
        ]
    width, height = (max(panel.size[axis] for panel in panels) for axis in (0, 1))
    column_count = 2 if grid.shape[1] > _MAX_WIDE_PANELS else 1
    size = width * column_count, height * math.ceil(len(panels) / column_count)
    stacked, buffer = Image.new("RGB", size, "white"), io.BytesIO()
    for index, panel in enumerate(panels):
        row, column = divmod(index, column_count)
        stacked.paste(panel, (column * width, row * height))
    stacked.save(buffer, "png")
    return buffer.getvalue()


def _encode_data_url(content: bytes, suffix: str = ".png") -> str:
    return f"data:image/{suffix[1:]};base64,{base64.b64encode(content).decode()}"


def _format_cell(value: Any) -> dict[str, Any]:
    if pd.isna(value):
        return {"text": "–", "is_number": True}
    if pd.api.types.is_integer(value):
        return {"text": f"{value:,}", "is_number": True}
    if pd.api.types.is_float(value):
        return {"text": f"{value:.4g}", "is_number": True}
    is_long = any(len(word) > _MAX_WORD_LENGTH for word in str(value).split(" "))
    return {"text": str(value), "is_number": False, "is_long": is_long}


def _get_min_width(text: str) -> int:
    return min(max(map(len, text.split(" "))), _MAX_WORD_LENGTH)


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate (CSV injection)."""
    is_text = isinstance(value, str) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_text and value.startswith(_FORMULA_PREFIXES) else value
