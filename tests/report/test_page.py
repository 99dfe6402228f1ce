"""One document in each of its forms."""

import shutil
import subprocess

import pandas as pd
import pytest
from matplotlib.figure import Figure

import bnnzoo as bz
from bnnzoo.report.page import Notice, Page, Section, Table

NAME = r"<b>$\x_{ & 5%"
FRAME = pd.DataFrame({NAME: [NAME], "value": [1.23456]})
SECTIONS = [
    Section(NAME, [NAME, Notice("Take care."), Table(FRAME, "A caption.")]),
    Section("Extras", [Figure(), Table(FRAME, folded=True)]),
]
PAGE = Page(NAME, SECTIONS, {"Rows": 12345}, "The lead.")


@pytest.mark.parametrize("form", ["text", "fragment", "latex", "html"])
def test_every_form_has_the_same_words_and_numbers(form):
    shown = getattr(PAGE, form)()
    assert all(words in shown for words in ("The lead.", "12,345", "Take care.", "A caption.", "1.235"))
    assert ("Extras" in shown) == (form == "html")
    assert (NAME in shown) == (form == "text")


def test_a_page_of_many_megabytes_can_be_written_again(tmp_path):
    for title in ("first", "second"):
        Page(title, [Section("Long", ["word " * 500_000])]).save(tmp_path / "report.html")
    assert "<title>second" in (tmp_path / "report.html").read_text()


def test_latex_replaces_only_its_own_file(tmp_path):
    PAGE.save(tmp_path / "page.tex")
    PAGE.save(tmp_path / "page.tex")
    (tmp_path / "thesis.tex").write_text(r"\documentclass{book}")
    with pytest.raises(bz.InputError, match="thesis"):
        PAGE.save(tmp_path / "thesis.tex")


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="pdflatex is not installed")
def test_latex_compiles(tmp_path):
    PAGE.save(tmp_path / "page.tex")
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{page}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"], cwd=tmp_path, check=True)
