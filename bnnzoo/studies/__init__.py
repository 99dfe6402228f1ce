"""Whatever fits many times: simulation studies, comparisons, calibration runs and tuning."""
