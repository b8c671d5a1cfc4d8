"""Draws Mizan's and the fastest peer's times as an SVG bar chart."""

from html import escape

WIDTH, BAR_X, MAX_BAR_WIDTH, ROW_HEIGHT = 760, 300, 330, 46
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.ours { fill: #0b6e69 } .theirs { fill: #b6bec6 } .ground { fill: #fff }
"""


def draw_chart(rows):
    """Each row is (title, Mizan time, peer time, Mizan label, peer label)."""
    height = ROW_HEIGHT * len(rows) + 40
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img">',
        "<title>Time taken by Mizan and by the fastest peer</title>",
        f'<style>{STYLE}</style><rect class="ground" width="100%" height="100%"/>',
        _render_text(12, 22, "Time taken. Shorter is better, and each pair has its own scale."),
    ]
    for index, (title, mizan_time, peer_time, mizan_label, peer_label) in enumerate(rows):
        top, scale = 40 + ROW_HEIGHT * index, MAX_BAR_WIDTH / max(mizan_time, peer_time)
        parts.append(_render_text(12, top + 21, title))
        for css_class, y, length, label in (
            ("ours", top, mizan_time * scale, f"Mizan {mizan_label}"),
            ("theirs", top + 17, peer_time * scale, peer_label),
        ):
            parts.append(
                f'<rect class="{css_class}" x="{BAR_X}" y="{y}" width="{length:.0f}" height="15"/>'
            )
            parts.append(_render_text(BAR_X + length + 6, y + 12, label))
    return "\n".join([*parts, "</svg>\n"])


def _render_text(x, y, text):
    return f'<text x="{x:.0f}" y="{y}">{escape(text)}</text>'
