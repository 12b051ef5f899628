import io
import re
import time
from pathlib import Path

from PIL import Image

from tools.screenshot.browser import dashboard, new_page, running

OUTPUT = Path(__file__).parents[2] / "docs" / "dashboard.png"

with (
    dashboard() as server,
    new_page(width=1200, bypass_csp=True) as page,
    running(Path(__file__).with_name("photos.py")) as job,
):
    page.goto(server.address)
    page.locator("nav a", has_text=str(job.pid)).click()
    time.sleep(10)  # the width of the timeline
    page.locator("#failures details").nth(1).wait_for()
    page.locator("#running", has_text=re.compile("[45]")).wait_for()
    page.click("#pause")
    # Other jobs of this user's are no part of the picture.
    style = "#pause, nav a:not([aria-current=true]) { display: none }"
    image = Image.open(io.BytesIO(page.screenshot(full_page=True, style=style))).convert("RGB")
image.quantize(dither=Image.Dither.NONE).save(OUTPUT, optimize=True)
print(f"{OUTPUT}: {OUTPUT.stat().st_size:,} bytes")
