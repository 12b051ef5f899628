"""The engines that run a region's listing. Each is imported only where it is used."""
