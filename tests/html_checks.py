"""Names that contain markup or code, and assertions that a page escapes them."""

import shutil
import subprocess
from html.parser import HTMLParser

import pytest

UNSAFE_COLUMN_NAMES = ["<img src=x> 5%", "it's $a_b$\n'); exit(3) %", "_</text></svg>\\é猫"]
UNSAFE_CLASS_NAMES = ["<script>x</script>", "$\\frac{1$ & 'q'", "_two\nlines"]


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.links = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def replace_newlines(name):
    return name.replace("\n", " ")


def assert_names_escaped(html, names, plot_count):
    page = ParsedPage(html)
    assert not {"script", "img", "link"} & set(page.tags)
    assert page.tags.count("svg") == plot_count
    assert all(link.startswith("#") for link in page.links)
    assert [name for name in names if replace_newlines(name) not in page.text] == []


def render_in_chromium(path, output_directory):
    """Return the DOM that Chromium builds from `path`, and print it to `r.pdf` in `output_directory`."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        f"--user-data-dir={output_directory}",
    ]
    command = [browser, *options, f"--print-to-pdf={output_directory / 'r.pdf'}", "--dump-dom", path.as_uri()]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
