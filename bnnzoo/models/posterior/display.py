"""A fit as text and as HTML."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bnnzoo.models.posterior.posterior import Posterior


def text(posterior: Posterior) -> str:
    """For a terminal."""
    lines = [
        f"  {name:<11}{value}".replace("\n", "\n" + " " * 11) for name, value in _facts(posterior).items()
    ]
    return "\n".join(["Posterior", *lines])


def html(posterior: Posterior) -> str:
    """For a notebook."""
    cell = 'style="text-align:left;vertical-align:top;white-space:pre-wrap"'
    lines = [f"<tr><th {cell}>{k}</th><td {cell}>{escape(v)}</td></tr>" for k, v in _facts(posterior).items()]
    body = f"<caption {cell}>Posterior</caption>{''.join(lines)}"
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def _facts(posterior: Posterior) -> dict[str, str]:
    design, draws = posterior.design, posterior.draws
    rows, used = design.rows, len(design.used)
    stages = f"{used:,} for the whole fit"
    if used < len(rows.y):
        stages = f"{len(rows.y) - used:,} to train the network, {used:,} for its last layer"
    if len(draws.parts) > 1:
        stages += f", in each of {len(draws.parts)} members"
    facts = {"model": repr(posterior.model)}
    if prior := getattr(getattr(posterior.model, "last_layer", posterior.model), "prior", None):
        own = len(design.blocks()) == 2 and len(draws.parts) == 1 and getattr(prior, "scale", 0) is None
        facts["prior"] = repr(prior) + (f", with the SD set to {design.scales['weights']:.3g}" if own else "")
    facts["likelihood"] = repr(rows.likelihood) + (", chosen from y" if rows.guessed else "")
    if rows.labels:
        facts["classes"] = ", ".join(map(str, rows.labels.values.tolist()))
    return facts | {
        "rows": stages,
        "backend": posterior.backend,
        "draws": f"{draws.chains} × {draws.count // draws.chains:,}, from seed {posterior.seed}",
        "seconds": ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in posterior.timings.items()),
        "verdict": str(posterior.diagnostics),
    }
