"""laplace-torch, following its regression example: 50 tanh units, then a full Hessian over all weights.

The prior precision and the noise maximise the marginal likelihood, and the predictive is linearised.
"""

import harness
import numpy as np
import torch
from laplace import Laplace
from torch.utils.data import DataLoader, TensorDataset

UNITS, EPOCHS, EVIDENCE_STEPS = 50, 1_000, 200


def trained(X: torch.Tensor, y: torch.Tensor, classes: bool) -> torch.nn.Module:
    """The network after full-batch Adam."""
    head = torch.nn.Linear(UNITS, 2 if classes else 1)
    network = torch.nn.Sequential(torch.nn.Linear(X.shape[1], UNITS), torch.nn.Tanh(), head)
    loss = torch.nn.CrossEntropyLoss() if classes else torch.nn.MSELoss()
    adam = torch.optim.Adam(network.parameters(), lr=1e-2, weight_decay=5e-4)
    for _ in range(EPOCHS):
        adam.zero_grad()
        loss(network(X), y).backward()
        adam.step()
    return network


def fit(task: harness.Task) -> harness.Prediction:
    """Train, fit the approximation, and tune it."""
    torch.manual_seed(task.seed)
    X, X_test = torch.tensor(task.X), torch.tensor(task.X_test)
    y = torch.tensor(task.y if task.classes else task.y[:, None])
    likelihood = "classification" if task.classes else "regression"
    posterior = Laplace(trained(X, y, task.classes), likelihood, "all", "full")
    posterior.fit(DataLoader(TensorDataset(X, y), batch_size=256))
    if task.classes:
        posterior.optimize_prior_precision("glm", method="marglik")
        chances = posterior(X_test, pred_type="glm", link_approx="probit").detach().numpy()
        score = harness.bernoulli_mixture(np.log(chances[:, 1]) - np.log(chances[:, 0]))
    else:
        logs = torch.zeros(2, 1, requires_grad=True)  # of the prior precision and the noise
        adam = torch.optim.Adam([logs], lr=0.1)
        for _ in range(EVIDENCE_STEPS):
            adam.zero_grad()
            (-posterior.log_marginal_likelihood(*logs.exp())).backward()
            adam.step()
        mean, variance = (values.detach().numpy().ravel() for values in posterior(X_test))
        score = harness.normal_mixture(mean, np.sqrt(variance + posterior.sigma_noise.item() ** 2))
    return harness.Prediction(score, f"{UNITS} tanh units, full Hessian, marginal likelihood, linearised")


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)  # a full Hessian loses its Cholesky factor in 32 bits
    torch.set_num_threads(harness.CORES)
    harness.main(fit)
