"""Features to verdicts: scorers and calibration, in NumPy."""
