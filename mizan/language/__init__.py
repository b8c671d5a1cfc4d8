"""Analysis of Arabic and related scripts: spelling, Arabizi, dialect and morphology.

Each model is loaded on first use, and nothing is downloaded.
"""

from typing import TYPE_CHECKING

from mizan.core.lazy_exports import create_lazy_getattr

__all__ = [
    "Analysis",
    "Dialect",
    "analyses",
    "analyze",
    "detect_dialect",
    "has_safe_direction",
    "in_script",
    "is_arabizi",
    "normalize",
]

if TYPE_CHECKING:
    from mizan.language.arabizi import is_arabizi
    from mizan.language.dialect import Dialect, detect_dialect
    from mizan.language.morphology import Analysis, analyses, analyze
    from mizan.language.scripts import has_safe_direction, in_script
    from mizan.language.spelling import normalize
else:
    __getattr__ = create_lazy_getattr(
        __name__,
        {
            "arabizi": "is_arabizi",
            "dialect": "Dialect detect_dialect",
            "morphology": "Analysis analyses analyze",
            "scripts": "has_safe_direction in_script",
            "spelling": "normalize",
        },
    )
