"""What processes record of their work, and how others read it without their help."""
