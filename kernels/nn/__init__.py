"""Neural-network kernels, and the image and audio ops that models bring with them."""
