"""The files that a study writes beside its store, and those that it must leave alone."""

from pathlib import Path

from bnnzoo.runtime import files
from bnnzoo.runtime.errors import InputError
from bnnzoo.studies.common import tables
from bnnzoo.studies.folder import store
from bnnzoo.studies.report.study_page import CAPTIONS, PLOTS, StudyPage

_TABLE = files.FileKind("study's table", rb"(\xef\xbb\xbf)?problem,n,method,replicate")
_WRITERS = {"tex": tables.latex, "md": tables.markdown}


def check_folder(folder: Path, report: bool) -> None:
    """Refuse a folder in which a study's files would replace something else."""
    kinds = {"replicates.csv": _TABLE, "summary.csv": _TABLE} | (
        {"report.html": files.REPORT} if report else {}
    )
    for name, kind in kinds.items():
        if (folder / name).exists():
            files.check_target(folder / name, kind)
    if not (folder / store.FILE).exists() and not (folder / "replicates.csv").exists():
        names = [f"tables/{name}.{suffix}" for name in CAPTIONS for suffix in _WRITERS]
        names += [f"figures/{name}.{suffix}" for name in PLOTS for suffix in ("png", "pdf")]
        for name in names:
            if (folder / name).exists():
                raise InputError(
                    f"{folder} is not a study folder, and the report would replace its {name}. "
                    "Choose another folder."
                )


def write_report(content: StudyPage, folder: Path) -> None:
    """Write report.html, each table as LaTeX and Markdown, and each figure as PDF and PNG."""
    content.page().save(folder / "report.html")
    for name in CAPTIONS:
        for suffix, write in _WRITERS.items():
            path = folder / "tables" / f"{name}.{suffix}"
            if name not in content.tables:
                path.unlink(missing_ok=True)  # an earlier export's, which no longer holds
                continue
            with files.atomic(path) as scratch:
                scratch.write_text(write(content.tables[name].frame), encoding="utf-8")
    for name, plot in content.plots.items():
        with files.atomic(folder / "figures" / f"{name}.png") as scratch:
            scratch.write_bytes(plot.png)
        plot.figure.set_layout_engine("none")  # the layout is settled, and is slow to find again
        with files.atomic(folder / "figures" / f"{name}.pdf") as scratch:
            plot.figure.savefig(scratch, metadata={"CreationDate": None})
