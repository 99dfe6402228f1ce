"""Check shipped references against NUTS from draws of the prior, where their own second run was not.

The limits are those of a certificate. Running it again resumes from results/prior_starts.csv.
"""

import argparse
import math
import warnings

import numpy as np

import bnnzoo as bz
from benchmarks import RESULTS, table
from bnnzoo.report.tables import text
from bnnzoo.runtime.seeds import derive
from bnnzoo.studies.references import certificate
from bnnzoo.studies.references.making import BUDGET, started_at


def check(reference: str) -> dict[str, object]:
    """One run, as long as a certificate's second, beside the stored draws."""
    stored, seed = bz.references.get(reference), derive(1, "prior starts", reference)
    backend = bz.NUTS(draws=500, target_accept=stored.runs["main"]["settings"]["target_accept"])
    prepared = started_at(stored.prepared, stored.prepared.prior(backend.chains, seed), backend.chains)
    fit = prepared.infer(backend, seed=seed, progress=False)
    while True:
        run = certificate.Sample(stored.values(fit), float(fit.idata["sample_stats"]["diverging"].mean()))
        own = certificate.precision(run, "second", certificate.SECOND_ESS)
        if own.shortfall() == 1 or fit.cost.evaluations > BUDGET:
            break
        fit = fit.extend(
            math.ceil(run.values.shape[1] * np.clip(own.shortfall() - 0.9, 0.25, 2)), progress=False
        )
    checks = certificate.certify(certificate.Sample(stored.draws), run)
    checks = checks[~checks["check"].str.startswith("main")]  # of which only 2,000 draws are stored
    gaps = checks[checks["check"].str.startswith("difference")]
    row = {"gradients": fit.cost.gradients, "rhat": own.rhat.value, "ess": own.ess.value}
    row["gap_over_limit"] = (gaps["value"] / gaps["limit"]).max()
    return row | {"passed": checks["passed"].all(), "failures": " ".join(certificate.failures(checks))}


def main() -> None:
    """Check those that the file lacks."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.prior_starts", description=__doc__)
    parser.add_argument("references", nargs="*", help="by default, all that need it")
    names = parser.parse_args().references or [
        name
        for name in bz.references.suites()["small"]
        if bz.references.get(name).runs["second"].get("starts") != "prior"
    ]
    warnings.simplefilter("ignore", bz.ConvergenceWarning)  # the certificate is the stricter judge
    print(text(table.resumed([{"reference": name} for name in names], check, RESULTS / "prior_starts.csv")))


if __name__ == "__main__":
    main()
