"""What only the methods that CMDA is compared with need. Each is imported on use."""
