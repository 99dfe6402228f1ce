"""The `.bnn` file: one zip archive, with no pickle. `docs/formats.md` describes it."""
