"""Panels of horizontal bars in percent, as SVG."""

LABELS, PANEL, ROW, TOP = 270, 250, 28, 40


def bars(titles: list[str], rows: dict[str, list[float]]) -> str:
    """One panel for each title. The first row stands out."""
    width, height = LABELS + PANEL * len(titles), TOP + ROW * len(rows) + 10
    parts = [f'<rect width="{width}" height="{height}" fill="#fff"/>']
    for panel, title in enumerate(titles):
        parts.append(f'<text x="{LABELS + PANEL * panel}" y="24" font-weight="bold">{title}</text>')
    for row, (name, percents) in enumerate(rows.items()):
        top, colour = TOP + ROW * row, "#8a94a0" if row else "#0b6e99"
        parts.append(f'<text x="{LABELS - 12}" y="{top + 14}" text-anchor="end">{name}</text>')
        for panel, percent in enumerate(percents):
            left, length = LABELS + PANEL * panel, round(percent * (PANEL - 70) / 100)
            parts.append(f'<path d="M{left} {top}h{length}v18h-{length}z" fill="{colour}"/>')
            parts.append(f'<text x="{left + length + 6}" y="{top + 14}">{percent:.0f}%</text>')
    style = 'font-family="sans-serif" font-size="13" fill="#1c2530"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {style}>'
    return "\n".join([opening, *parts, "</svg>\n"])
