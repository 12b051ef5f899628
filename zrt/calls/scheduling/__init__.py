"""Which call runs where and when. Nothing here does I/O or reads the clock."""
