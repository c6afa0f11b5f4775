"""The examples in the README and docs/, for the tests that run them."""

import re

from harness import ROOT


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
