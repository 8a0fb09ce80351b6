"""Texts to features: networks, losses, training, and a torch and an ONNX back end."""
