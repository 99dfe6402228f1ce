"""The compiled chains behind `NUTS` and `MCLMC`, on BlackJAX's kernels."""
