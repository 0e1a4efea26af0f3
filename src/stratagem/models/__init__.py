"""Model families, and the encoding, fitting, calibration and runtime that all of them share."""
