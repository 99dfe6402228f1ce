"""What `compare` returns, and the files that it writes."""

import math
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bnnzoo.models.posterior.posterior import Posterior
from bnnzoo.report.page import Block, Notice, Page, Plot, Section, Table
from bnnzoo.report.tables import MISSING
from bnnzoo.runtime import checks, files
from bnnzoo.runtime.errors import InputError
from bnnzoo.studies.common.folder import check_files, write_report
from bnnzoo.studies.common.plain_model import unwrapped
from bnnzoo.studies.compare import ranking as rankings
from bnnzoo.studies.compare import store as stores
from bnnzoo.studies.compare import summary, views
from bnnzoo.studies.compare.bands import Bands
from bnnzoo.studies.compare.cases import Fit
from bnnzoo.studies.compare.store import Entry, RunKey, Store
from bnnzoo.studies.compare.views import View

_CSV_FILES = ("runs.csv", "extra-runs.csv", "comparison.csv", "headline.csv", "ranking.csv")
_FIGURES = ("ranking", "error-gradients", "error-seconds", "bands", "calibration")
_OLD_RULES = (
    "Rows marked as under the old rules were made before all methods shared their coordinates and their "
    "meter. They are never pooled with newer rows. Run those methods again before you cite them."
)


class Comparison:
    """What `compare` found, with every run that its folder holds. Print it, or show it in a notebook.

    With several references or tables, `table` and `headline` have `reference` as their first level, and
    `result[name]` is the comparison on one of them.

    Attributes
    ----------
    reference : str or None
        The name of the reference, or the label of the backend that made it.
    references : list of str
        The values in the column `reference`: the names of the references, or of the tables.
    design
        The record of the seed, the budgets, the methods and the libraries' versions.
    """

    def __init__(self, store: Store, model: object = None, fits: Mapping[RunKey, Fit] | None = None) -> None:
        if not store.runs:
            raise InputError("This comparison has no runs yet.")
        self.model, self.design = model, store.design
        self.prob: float = store.design["prob"]
        self.seed: int = store.design["seed"]
        begun, labels = {key.name for key in store.runs}, list(store.design["methods"])
        self._cases = {key: case for key, case in store.cases.items() if key.name in begun}
        self._facts = [case.record["reference"] for case in self._cases.values() if case.record["reference"]]
        self.reference = ", ".join(dict.fromkeys(facts["name"] for facts in self._facts)) or None
        names = list(dict.fromkeys(key.name for key in self._cases))
        self.references = [name or self.reference or "" for name in names]

        def place(key: RunKey) -> tuple[float, ...]:
            method = labels.index(key.backend), key.rules
            return names.index(key.name), *method, key.budget or math.inf, key.repeat, key.fold

        self._stored = {key: store.runs[key] for key in sorted(store.runs, key=place)}
        self._fits = {key: fits[key] for key in self._stored if fits and key in fits}

    def __getitem__(self, name: str) -> "Comparison":
        checks.choice("reference", name, self.references)
        runs = {key: run for key, run in self._stored.items() if key.name in (name, "")}
        return Comparison(Store(self.design, self._cases, runs), self.model, self._fits)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each `reference`, `fold`, `backend`, `budget` and `repeat`: its cost and its measures."""
        return self._every[~self._extra].reset_index(drop=True)

    @cached_property
    def extra_runs(self) -> pd.DataFrame:
        """The same for the budgets that were added to narrow the costs in `headline`."""
        return self._every[self._extra].reset_index(drop=True)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each backend, and for each budget if there are any.

        Each number of `runs` is its mean over the repeats that gave a fit, with its `_se`. `fits` and
        `converged` count those repeats, and `verdict` and `reason` are the worst run's. Held-out scores pool
        the folds, and `_diff` is a score less that of `baseline`, paired by row.
        """
        return self._indexed(self._asked, "backend", *["budget"] * self._has_budgets)

    @cached_property
    def headline(self) -> pd.DataFrame:
        """For each backend, the cost to reach a squared bias of 0.01.

        It has `reached` that at the least `budget` from which its mean over the repeats stays there, with a
        fit in each. `gradients`, `evaluations` and `seconds` are the means at that budget. Where it never
        did they are NaN, `squared_bias` is the lowest that it came to, and `why_not` has the main reason.
        `verdict` is the worst there. `symmetric_kl` and `sd_ratio` are at the largest budget.
        """
        return self._indexed(self._headline, "backend")

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """A row for each method, best first: its mean `rank` over the references, with standard errors.

        On each, those that reach the target come first, by cost, and the rest by `symmetric_kl`. It
        `reached` the target on that many, and gave a fit on that many `references`. `evaluations`,
        `symmetric_kl` and `sd_ratio` are geometric means. With no reference, the order is by `log_density`.
        """
        return rankings.ranking(self._summary)

    @property
    def posteriors(self) -> Mapping[str, object]:
        """The first reference's, fold's and repeat's fits at the largest budget, if this call made them."""
        first = next(iter(self._fits), None)
        return {
            key.backend: unwrapped(fit) for key, fit in self._fits.items() if first and key.name == first.name
        }

    @cached_property
    def newcomers(self) -> list[str]:
        """The methods that joined the standing comparison's shipped results, if it has any of those."""
        shipped = {key.backend for key, run in self._stored.items() if run.record.get("shipped")}
        return [label for label in self.runs["backend"].unique() if shipped and label not in shipped]

    @cached_property
    def baseline(self) -> str | None:
        """The backend that held-out scores are paired with: the best NUTS, or else the first with a fit."""
        scored = {backend for backend, _, _ in self._by_row}
        merit = self.runs["verdict"].map(summary.WORST_FIRST.index).groupby(self.runs["backend"]).mean()
        labels = [label for label in self.design["methods"] if label in scored]
        nuts = [label for label in labels if self.design["methods"][label]["spec"].get("type") == "nuts"]
        return max(nuts, key=merit.__getitem__, default=next(iter(labels), None))

    @cached_property
    def bands(self) -> Bands | None:
        """The first reference's band, and each method's in its first run with a fit at its largest budget."""
        first, case = next(iter(self._cases.items()))
        chosen: dict[str, tuple[int | None, Entry]] = {}
        for label, (key, run) in zip(self._every["backend"], self._stored.items(), strict=True):
            if key.case == first and "band" in run.arrays and chosen.get(label, [0])[0] != key.budget:
                chosen[label] = key.budget, run
        curves = {label: run.arrays["band"] for label, (_, run) in chosen.items()}
        return Bands.of(case.record["reference"], case.arrays, curves, self.prob) if curves else None

    def facts(self) -> dict[str, object]:
        """The data and settings at a glance."""
        cases = [case.record for case in self._cases.values()]
        held, found = sum(case.get("held", 0) for case in cases), dict[str, object]()
        if named := dict.fromkeys(f"{one['name']} ({one['verdict']})" for one in self._facts):
            found["Reference"] = ", ".join(named)
        if held:
            found["Likelihood"] = ", ".join(dict.fromkeys(case["likelihood"] for case in cases))
            found["Held-out rows"] = held if len(cases) == 1 else f"{held:,} in {len(cases)} folds"
        if self._has_budgets:
            found["Budgets"] = ", ".join(
                f"{one:,.0f}" for one in sorted(self.runs["budget"].dropna().unique())
            )
        fewest, most = self._summary["repeats"].agg(["min", "max"])
        found |= {"Repeats": int(most) if fewest == most else f"{fewest} to {most}", "Seed": str(self.seed)}
        order = list(self.ranking.index) if self.newcomers else []
        if places := [
            f"{one} is {1 + order.index(one)} of {len(order)}" for one in order if one in self.newcomers
        ]:
            found["Among the shipped standing results"] = ", ".join(places)
        return found

    def views(self) -> list[View]:
        """The tables laid out for a reader, each with a title and a note on how to read it."""
        return list(self._views.values())

    def remarks(self) -> list[str]:
        """The cautions, refusals, failed diagnostics and notes. What several methods share is said once."""
        return [*self._cautions, *self._reasons[0], *self._reasons[1]]

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page of the tables and plots, or LaTeX if the name ends in .tex."""
        self._page({} if Path(path).suffix == ".tex" else self._plots).save(path)

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write each table as a CSV file, and report.html, tables/ and figures/."""
        folder = check_folder(folder)
        frames = (self.runs, self.extra_runs, self._asked, self._headline, self.ranking.reset_index())
        for name, frame in zip(_CSV_FILES, frames, strict=True):
            files.write_csv(frame, folder / name)
        facts = "; ".join(f"{name}: {value}" for name, value in self.facts().items())
        tables = {
            name: Table(view[1], f"{view[0]}. {view[2]} {facts}.") for name, view in self._views.items()
        }
        plots = {name: plot for name in _FIGURES if isinstance(plot := self._plots.get(name), Plot)}
        for name in set(_FIGURES) - set(plots):  # an earlier export's, which no longer holds
            for suffix in ("png", "pdf"):
                (folder / "figures" / f"{name}.{suffix}").unlink(missing_ok=True)
        write_report(self._page(self._plots), {name: tables.get(name) for name in views.NAMES}, plots, folder)

    def __repr__(self) -> str:
        return self._page({}).text()

    def _repr_html_(self) -> str:
        return self._page({}).fragment()

    @cached_property
    def _every(self) -> pd.DataFrame:
        """All runs. Those under old rules give up their label to any newer ones, so that none are pooled."""
        current, rows = {key.backend for key in self._stored if key.rules == summary.RULES}, []
        for key, run in self._stored.items():
            displaced = key.rules < summary.RULES and key.backend in current
            names = {
                "backend": key.backend + " (old rules)" * displaced,
                "reference": key.name or self.references[0],
            }
            rows.append(run.record | key._asdict() | names)
        return summary.as_runs(rows)

    @cached_property
    def _extra(self) -> np.ndarray:
        asked = self.design.get("budgets", ())
        return np.array(
            [bool(run.record.get("extra")) and key.budget not in asked for key, run in self._stored.items()]
        )

    @cached_property
    def _has_budgets(self) -> bool:
        return any(key.budget for key in self._stored)

    @cached_property
    def _by_row(self) -> summary.ByRow:
        arrays = [{k: v for k, v in run.arrays.items() if k != "band"} for run in self._stored.values()]
        return (
            summary.by_row(self._every, [pd.DataFrame(one) if one else None for one in arrays])
            if any(arrays)
            else {}
        )

    @cached_property
    def _overlap(self) -> dict[str, float]:
        """For each table, the sum over its folds of held-out rows / training rows. One split has none."""
        shares: dict[str, list[float]] = {}
        for key, (record, _) in self._cases.items():
            share = record.get("held", 0) / record.get("rows", 1)
            shares.setdefault(key.name or self.references[0], []).append(share)
        return {name: sum(each) if len(each) > 1 else 0.0 for name, each in shares.items()}

    @cached_property
    def _summary(self) -> pd.DataFrame:
        table = summary.summarise(self._every)
        if self._by_row:
            return summary.with_held_out(table, self._by_row, self._overlap, self.baseline)
        return table

    @cached_property
    def _asked(self) -> pd.DataFrame:
        """The summary at the budgets that were asked for."""
        return self._summary.merge(self.runs[summary.CELL].drop_duplicates())

    @cached_property
    def _headline(self) -> pd.DataFrame:
        return rankings.headline(self._summary)

    def _indexed(self, table: pd.DataFrame, *levels: str) -> pd.DataFrame:
        """With levels in the methods' own order, pandas counts the index as sorted and looks up quietly."""
        names = ["reference"] * (len(self.references) > 1) + list(levels)
        if len(names) == 1:
            return table.set_index(names)
        codes, values = zip(*(table[name].factorize(sort=name == "budget") for name in names), strict=True)
        return table.drop(columns=names).set_axis(pd.MultiIndex(values, codes, names=names))

    def _titled(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(backend=table["backend"].map(views.titles(self._every)))

    @cached_property
    def _views(self) -> dict[str, View]:
        table, headline = self._titled(self._summary), self._titled(self._headline)
        baseline, each = views.titles(self._every).get(self.baseline or ""), {}
        for name in self.references:
            parts = (one[one["reference"] == name] for one in (table, headline))
            each[name] = views.laid_out(*parts, self.prob, baseline, bool(self._overlap[name]))  # type: ignore[call-arg]
        if len(each) == 1:
            return each[self.references[0]]
        found = views.overall(self._titled(self.ranking.reset_index()), headline, table)
        for kind in views.NAMES:
            if own := {name: one[kind] for name, one in each.items() if kind in one}:
                (title, _, note), *_ = own.values()
                frame = pd.concat({name: view[1] for name, view in own.items()}, names=["Reference"])
                found[kind] = title, frame.fillna(MISSING), note
        return found

    @cached_property
    def _shown(self) -> list[str]:
        """The views that are printed. The page has the others too, folded."""
        if len(self.references) > 1:
            return ["ranking", "references"]
        if self._has_budgets:
            return ["scores", "headline" if "headline" in self._views else "budgets"]
        return [name for name in self._views if name != "headline" or "scores" not in self._views]

    @cached_property
    def _cautions(self) -> list[str]:
        said = list(dict.fromkeys(text for facts in self._facts for text in facts["cautions"]))
        for name in self.references if {"headline", "ranking"} & set(self._shown) else ():
            parts = (one[one["reference"] == name] for one in (self._every, self._headline))
            said += [f"On {name}: " * (len(self.references) > 1) + text for text in views.luck(*parts)]
        said += [_OLD_RULES] * bool(self._every["rules"].min() < summary.RULES)
        if len(self.design["versions"]) > 1:
            said.append("These runs were made with more than one set of library versions.")
        return said

    @cached_property
    def _reasons(self) -> tuple[list[str], list[str]]:
        """Why runs gave no fit, and then the diagnostics and notes of the fits at each largest budget."""
        table, several = self._asked, len(self.references) > 1
        lost, last = (
            table["fits"] < table["repeats"],
            ~table.duplicated(["backend", "reference"], keep="last"),
        )
        notes = views.reasons(table[last & ~lost], several)
        wanted = all(case.record.get("given_reference") is None for case in self._cases.values())
        if wanted and table["sd_ratio"].isna().all() and table["fits"].any():
            notes.append("Add NUTS to the backends to see how far their functions are from the exact one.")
        return views.reasons(table[lost], several), notes

    @cached_property
    def _plots(self) -> dict[str, Plot | Notice]:
        from bnnzoo.studies.compare import figures

        if len(self.references) > 1:
            return figures.for_several(self, {name: self[name] for name in self.references})
        last = {backend: repeats[0] for (backend, _, _), repeats in self._by_row.items()}
        fits = {k: fit for k, fit in self.posteriors.items() if k in last and isinstance(fit, Posterior)}
        return figures.for_report(self, last, fits)

    def _page(self, plots: Mapping[str, Plot | Notice]) -> Page:
        shown = {name: view for name, view in self._views.items() if name in self._shown}
        parts: dict[str, list[Block]] = {title: [Table(frame, note)] for title, frame, note in shown.values()}
        first, rest = next(iter(parts)), dict(plots)
        costs = [rest.pop(name) for name in _FIGURES[:3] if name in rest]
        parts[first] = [*map(Notice, self._cautions), *parts[first], *costs]
        # At a budget, a failed diagnostic is no fault. Many references would fill the screen with refusals.
        printed = 0 if len(self.references) > 1 else 1 if self._has_budgets else 2
        said, folded = (
            [text for part in some for text in part]
            for some in (self._reasons[:printed], self._reasons[printed:])
        )
        methods = pd.Series({label: one["definition"] for label, one in self.design["methods"].items()})
        details = [view for name, view in self._views.items() if name not in shown]
        parts |= {"Plots": [*rest.values()], "Remarks": [*said]}
        parts["Details"] = [
            *(Table(frame, f"{title}. {note}", folded=True) for title, frame, note in details),
            *[Table(pd.DataFrame({"Remark": folded}), "Refusals, diagnostics and notes", folded=True)]
            * bool(folded),
            Table(methods.rename_axis("Method").to_frame("Definition"), "The methods", folded=True),
            Table(pd.DataFrame(self.design["versions"]), "Versions", folded=True),
        ]
        sections = [Section(title, blocks) for title, blocks in parts.items() if blocks]
        if len(self.references) > 1:
            kind = "references" if self.reference else f"tables: {', '.join(self.references)}"
            return Page(f"Methods on {len(self.references)} {kind}", sections, self.facts())
        title = f"Methods against {self.reference}" if self.reference else "Methods on held-out rows"
        return Page(title, sections, self.facts(), next(iter(self._cases.values())).record["definition"])


def check_folder(path: str | os.PathLike[str]) -> Path:
    """The folder, refused if a comparison's files would replace something else in it."""
    folder = files.check_folder(path)
    kinds = dict.fromkeys(_CSV_FILES, stores.TABLE)
    signs = [stores.DATABASE.file, "runs.csv"]
    check_files(folder, kinds | {"report.html": files.REPORT}, views.NAMES, _FIGURES, signs, "comparison")
    return folder


def load_comparison(folder: str | os.PathLike[str]) -> Comparison:
    """The runs that `compare` has stored in a folder. It may still be running."""
    return Comparison(stores.read(Path(folder).expanduser()))
