"""Sphinx's settings. The pages are plain Markdown, so that they also read well in a clone."""

import re
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.transforms import SphinxTransform

project = "fractaldist"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
myst_heading_anchors = 3
default_role = "py:obj"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False  # which would list what targets and trainers do for the engine
napoleon_use_param = False  # so that parameters that share a description stay together
napoleon_use_rtype = False
# The reference lists whatever each namespace exports, so no public name can be left out of it.
autosummary_ignore_module_all = False
autosummary_imported_members = True  # since every export is defined in a module further down

html_theme = "furo"
html_title = project
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_search_scorer = str(Path(__file__).with_name("search_ranking.js"))

API_NAME_PATTERN = re.compile(r"(?:fd\.|fractaldist\.)?([\w.]+)(?:\(.*\))?")
MAX_SHORT_CELL_LENGTH = 40  # characters


class LinkApiNames(SphinxTransform):
    """Link inline code such as `fd.run`, `run` or `analysis.best(ds)` to its reference page.

    Sphinx leaves the code unlinked if no such name is documented.
    """

    default_priority = 500

    def apply(self) -> None:
        for literal in list(self.document.findall(nodes.literal)):
            match = API_NAME_PATTERN.fullmatch(literal.astext())
            is_prose = isinstance(literal.parent, nodes.paragraph)  # not a heading or a link
            if match and is_prose and not self.env.docname.startswith("generated/"):
                target = f"fractaldist.{match[1]}"
                link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=target)
                literal.parent.replace(literal, link)
                link += literal


class LinkFigures(SphinxTransform):
    """Give each image a width, because Sphinx links a resized image to its full-size file."""

    default_priority = 500

    def apply(self) -> None:
        for image in self.document.findall(nodes.image):
            image.setdefault("width", "100%")


class LabelProseTables(SphinxTransform):
    """Mark the tables that have long cells, which ``manual.css`` stacks on narrow screens.

    With over two columns, each cell also gets its heading as a label.
    """

    default_priority = 500

    def apply(self) -> None:
        for table in self.document.findall(nodes.table):
            if max(len(c.astext()) for c in table.findall(nodes.entry)) <= MAX_SHORT_CELL_LENGTH:
                continue
            table["classes"].append("prose")
            header, *rows = table.findall(nodes.row)
            for row in rows if len(header) > 2 else ():
                for heading, cell in zip(header[1:], row[1:], strict=True):
                    if cell.astext():
                        label = nodes.inline(text=f"{heading.astext()}: ", classes=["column-label"])
                        label["support_smartquotes"] = False  # keeps the hyphens of --quick
                        cell[0].insert(0, label)


def setup(app: Sphinx) -> None:
    app.add_transform(LinkApiNames)
    app.add_transform(LinkFigures)
    app.add_transform(LabelProseTables)
