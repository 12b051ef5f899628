"""Makes docs/dashboard.png from a real job: `python -m tools.screenshot`. It needs Chromium."""
