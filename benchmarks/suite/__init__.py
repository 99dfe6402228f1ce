"""The default model on generated problems of many kinds, beside two baselines and the true law."""
