import re
from base64 import b64decode
from xml.etree import ElementTree

import pytest

from sanitizer.errors import UsageError
from tests.support.datasets import ROW

MARKUP_NAME = '<img src=x onerror="alert(1)">.jpg'


def read_drawing(view):
    (data,) = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', view._repr_html_())
    return ElementTree.tostring(ElementTree.fromstring(b64decode(data)), encoding="unicode")


def test_run_displays_summary_and_draws_quarantined_samples(check, yolo):
    image = yolo.add(MARKUP_NAME, label=ROW + "7 0.2 0.2 0.1 0.1\n")
    yolo.add("corrupt.jpg", b"no image")
    yolo.config.write_text(yolo.config.read_text().replace("b, c]", "'<i>b', c]"))
    run = check(yolo.root).run
    assert "Failed:</b> 2 clean, 2 quarantined" in run._repr_html_()
    assert "<th>class-unknown</th><td>quarantine</td><td>1</td>" in run._repr_html_()

    view = run.show(MARKUP_NAME)
    assert "&lt;img src=x" in view.html
    assert "<img src=x" not in view.html
    assert "<b>class-unknown</b> (quarantine)" in view.html
    assert "data:image/jpeg" in read_drawing(view)
    assert "&lt;i&gt;b" in read_drawing(run.show("healthy.jpg"))
    assert 'class="flagged"' in read_drawing(view)
    assert "cannot be shown" in read_drawing(run.show("corrupt"))
    image.unlink()
    assert "data:image/jpeg" not in read_drawing(run.show(image))
    with pytest.raises(UsageError, match="no sample in split val"):
        run.show("healthy.jpg", split="val")
