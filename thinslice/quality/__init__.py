"""Image quality metrics, and their rendering as tables, charts and HTML pages."""
