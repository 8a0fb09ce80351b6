"""Slot filling that survives typos and unseen values: CMDA (Guo et al. 2023) and baselines."""
