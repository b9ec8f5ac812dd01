import os
import shutil
from contextlib import contextmanager

import pytest


@pytest.fixture(scope="session")
def browser():
    programs = shutil.which("chromium"), shutil.which("chromedriver")
    if not all(programs):
        pytest.skip("needs chromium and chromedriver on the PATH")
    from selenium.webdriver import Chrome, ChromeOptions, ChromeService

    options = ChromeOptions()
    options.binary_location = programs[0]
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in ("headless", "disable-gpu", "disable-background-networking", "disable-component-update"):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with Chrome(options, ChromeService(programs[1])) as driver:
        driver.set_window_size(1280, 1000)
        yield driver


@contextmanager
def on_a_phone(driver, width=390, height=720):
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": True}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    try:
        yield width, height
    finally:
        driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
