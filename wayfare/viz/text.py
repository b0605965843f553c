"""Text layout and rendering for video frames, with a fallback font for each script."""

import functools
import itertools
import math
import unicodedata

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, features

from wayfare.utils.terminal import escape_text
from wayfare.viz.colors import Color, create_solid_image

type _Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_MAX_CHARACTERS = 4000
_REGULAR_FONTS = ("NotoSans-Regular.ttf", "DejaVuSans.ttf", "segoeui.ttf", "Arial.ttf")
_BOLD_FONTS = ("NotoSans-Bold.ttf", "DejaVuSans-Bold.ttf", "segoeuib.ttf", "Arial Bold.ttf")
_CJK_FONTS = ("NotoSansCJK-Regular.ttc", "msyh.ttc", "Arial Unicode.ttf")
_FALLBACK_FONTS = {
    "Devanagari": ("Lohit-Devanagari.ttf", "Nirmala.ttc", "Nirmala.ttf", "Kohinoor.ttc"),
    "Telugu": ("Lohit-Telugu.ttf", "Nirmala.ttc", "Nirmala.ttf", "KohinoorTelugu.ttc"),
    "Symbols": ("DejaVuSans.ttf", "seguisym.ttf", "Apple Symbols.ttf"),
    **dict.fromkeys(("Cjk", "Hiragana", "Katakana", "Hangul", "Ideographic", "Fullwidth"), _CJK_FONTS),
}
_SCRIPTS_WITH_SHAPING = {"Devanagari", "Telugu"}
_ZERO_WIDTH_JOINERS = "\u200c\u200d"


@functools.lru_cache(4096)
def _get_script(character: str) -> str:
    """Return a character's script as Noto names it, or an empty string if the default font covers it."""
    if character < "\u0530" or "\u1e00" <= character < "\u2190":
        return ""
    if unicodedata.category(character).startswith("S"):
        return "Symbols"
    return unicodedata.name(character, "Symbols").split()[0].title()


@functools.cache
def _find_font_file(script: str, bold: bool) -> str | None:
    if script:
        candidates = [f"NotoSans{script}-Regular.ttf", *_FALLBACK_FONTS.get(script, ())]
    else:
        candidates = list(_BOLD_FONTS if bold else _REGULAR_FONTS)
    for file_name in candidates:
        try:
            return str(ImageFont.truetype(file_name).path)
        except OSError:
            continue
    return None


@functools.cache
def _load_font(script: str, font_size: int, bold: bool) -> _Font:
    path = _find_font_file(script, bold) or _find_font_file("", bold)
    return ImageFont.truetype(path, font_size) if path else ImageFont.load_default(font_size)


def find_missing_font_support(text: str) -> set[str]:
    """Return one message for each font or library that `text` needs and that is not installed."""
    scripts = set(map(_get_script, set(text))) - {"", "Symbols"}
    messages = {
        f"No font for {script} text is installed. Install Noto Sans {script} (Debian: fonts-noto)."
        for script in scripts
        if not _find_font_file(script, False)
    }
    if scripts & _SCRIPTS_WITH_SHAPING and not features.check("raqm"):
        messages.add("Pillow cannot shape Hindi or Telugu text without FriBiDi. Install it (Debian: libfribidi0).")
    return messages


def _split_by_script(text: str, font_size: int, bold: bool) -> list[tuple[str, _Font]]:
    """Split text into runs of one script, each with its font."""
    runs: list[tuple[str, list[str]]] = []
    for character in text:
        script = _get_script(character)
        # A joiner belongs to the run of the preceding letter.
        if not runs or (script != runs[-1][0] and character not in _ZERO_WIDTH_JOINERS):
            runs.append((script, []))
        runs[-1][1].append(character)
    return [("".join(characters), _load_font(script, font_size, bold)) for script, characters in runs]


@functools.lru_cache(8192)
def measure_width(text: str, font_size: int, bold: bool = False) -> int:
    """Return the width of one line in pixels."""
    return math.ceil(sum(font.getlength(run) for run, font in _split_by_script(text, font_size, bold)))


def get_line_height(font_size: int) -> int:
    """Return the line spacing in pixels, which allows for the diacritics of Indic scripts."""
    return round(1.42 * font_size)


def wrap_text(text: str, font_size: int, width: int, max_lines: int | None = None, bold: bool = False) -> list[str]:
    """Break text into lines of at most `width` pixels, with control codes and lone surrogates escaped.

    Text beyond `max_lines` is replaced by an ellipsis.
    """
    lines: list[str] = []
    remaining_width = 0
    for word in text[:_MAX_CHARACTERS].split():
        for fragment in _split_long_word(escape_text(word), font_size, width, bold):
            required_width = measure_width(f" {fragment}", font_size, bold)
            if required_width <= remaining_width:
                lines[-1] += f" {fragment}"
                remaining_width -= required_width
            elif len(lines) == max_lines:
                return [*lines[:-1], f"{lines[-1][:-3]}…"]
            else:
                lines.append(fragment)
                remaining_width = width - measure_width(fragment, font_size, bold)
    return lines


def _split_long_word(word: str, font_size: int, width: int, bold: bool) -> list[str]:
    """Split a word that is wider than a line, such as a URL or a Chinese sentence."""
    if measure_width(word, font_size, bold) <= width:
        return [word]
    offsets = itertools.accumulate(measure_width(character, font_size, bold) for character in word)
    groups = itertools.groupby(zip(word, offsets, strict=True), lambda pair: pair[1] // (width - 2 * font_size))
    return ["".join(character for character, _ in group) for _, group in groups]


def fit_text(text: str, width: int, height: int, font_sizes: range) -> tuple[int, list[str]]:
    """Return the first of `font_sizes` at which text fits a box, and its lines. At the last size it is truncated."""
    for font_size in font_sizes:
        lines = wrap_text(text, font_size, width)
        if len(lines) * get_line_height(font_size) <= height:
            return font_size, lines
    return font_size, wrap_text(text, font_size, width, max(height // get_line_height(font_size), 1))


@functools.lru_cache(512)
def _rasterize_line(text: str, font_size: int, bold: bool) -> np.ndarray:
    """Return the alpha mask of one line, as uint8 [H, W]."""
    mask = Image.new("L", (measure_width(text, font_size, bold) + 2, round(1.7 * font_size)))
    x = 0.0
    for run, font in _split_by_script(text, font_size, bold):
        ImageDraw.Draw(mask).text((x, round(1.08 * font_size)), run, 255, font, "ls")
        x += font.getlength(run)
    return np.asarray(mask)


def draw_text(image: np.ndarray, text: str, x: int, y: int, font_size: int, color: Color, bold: bool = False) -> int:
    """Draw one line with its top left corner at (x, y), clipped to the image. Return the x at which it ends."""
    mask = _rasterize_line(text, font_size, bold)
    x = max(x, 0)
    y = max(y, 0)
    region = image[y : y + mask.shape[0], x : x + mask.shape[1]]
    if region.size:
        alpha = mask[: region.shape[0], : region.shape[1]] * np.float32(1 / 255)
        region[:] = cv2.blendLinear(region, create_solid_image(region.shape, color), 1 - alpha, alpha)
    return x + measure_width(text, font_size, bold)


def draw_label(image: np.ndarray, text: str, x: int, y: int, font_size: int, color: Color, background: Color) -> None:
    """Draw one bold line on a rounded background, shifted if necessary to lie inside the image."""
    radius = get_line_height(font_size) // 2 + 2
    width = measure_width(text, font_size, True)
    x = max(min(x, image.shape[1] - width - 2 * radius), 0)
    y = max(min(y, image.shape[0] - 2 * radius), 0)
    cv2.line(image, (x + radius, y + radius), (x + width + radius - 6, y + radius), background, 2 * radius, cv2.LINE_AA)
    draw_text(image, text, x + radius - 3, y + 2, font_size, color, True)
