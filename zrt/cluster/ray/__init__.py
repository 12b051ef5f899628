"""Running a cluster's workers on Ray."""
