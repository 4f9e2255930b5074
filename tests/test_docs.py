import re
from pathlib import Path

import pytest

from docs import generate

ROOT = Path(__file__).parents[1]


def test_the_generated_references_are_current():
    for path, text in generate.pages():
        assert path.read_text() == text, "run `make docs`"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
