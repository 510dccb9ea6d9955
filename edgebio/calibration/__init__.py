"""FP16 and INT8 from real samples, and the accuracy gate that each must pass."""
