"""Makes docs/console.png from the demo's risk model."""

import io
import tempfile
from pathlib import Path

from chromium import chromium
from PIL import Image

from betahat.cli.demo.models import RISK, fit_risk
from support import ROOT, Server

with tempfile.TemporaryDirectory() as folder, chromium() as browser:
    server = Server(Path(folder))
    try:
        fit_risk(server.client, RISK)
        page = browser.new_page(viewport={"width": 1040, "height": 800}, device_scale_factor=1.5)
        page.goto(f"{server.http}/versions/{RISK}")
        plots = page.locator(".figures").first.bounding_box()
        clip = {"x": 0, "y": 0, "width": 1040, "height": plots["y"] + plots["height"] + 20}
        picture = Image.open(io.BytesIO(page.screenshot(full_page=True, clip=clip)))
    finally:
        server.stop()
picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
    ROOT / "docs/console.png", optimize=True
)
