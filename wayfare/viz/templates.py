"""Loads the HTML templates, which are stored with the pages' scripts and style sheet."""

from pathlib import Path

import jinja2

from wayfare.utils.terminal import escape_text

PAGES_DIRECTORY = Path(__file__).parent / "pages"


def create_template_environment() -> jinja2.Environment:
    """Return the Jinja environment. It escapes markup, control codes and lone surrogates in every value."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(PAGES_DIRECTORY),
        autoescape=True,
        finalize=_escape_control_codes,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )


def _escape_control_codes(value: object) -> object:
    # The output of a macro is a subclass of str, which is already escaped and must keep its type.
    return escape_text(value) if type(value) is str else value
