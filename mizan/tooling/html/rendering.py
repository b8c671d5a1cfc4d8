"""Renders a template in one language. Every value is escaped unless it is Markup."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from mizan.tooling.html import charts, text
from mizan.tooling.html.words import get_phrase, load_phrases
from mizan.tooling.reports.overview import ACTIONS
from mizan.tooling.reports.trust import Score

TEMPLATE_DIRECTORY = Path(__file__).parent


def create_translator(language: str) -> Callable[..., Markup]:
    def translate(key: str, **values: object) -> Markup:
        if key not in load_phrases():
            return text.render_isolated(key)
        formatted = {
            name: f"{value:,}" if isinstance(value, int) else value
            for name, value in values.items()
        }
        return Markup(get_phrase(language, key)).format(**formatted)

    return translate


def _render_timestamp(value: str) -> Markup:
    return Markup('<time dir="ltr">{}</time>').format(value[:19].replace("T", " "))


@cache
def _get_environment(language: str, *directories: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*directories, TEMPLATE_DIRECTORY]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        visible=text.render_isolated,
        message=partial(text.render_message, language=language),
        prose=text.render_multiline,
        encoded=str.encode,
        data=text.render_json,
        moment=_render_timestamp,
        score_summary=Score.to_dict,
        number="{:,}".format,
    )
    environment.globals.update(
        say=create_translator(language),
        language=language,
        direction="rtl" if language == "ar" else "ltr",
        charts=charts,
        ACTIONS=ACTIONS,
    )
    return environment


def render(template: str, language: str, *directories: Path, **values: Any) -> str:
    return _get_environment(language, *directories).get_template(template).render(values)
