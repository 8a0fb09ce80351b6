"""What all networks share: encoders, batching, the training loop and the device."""
