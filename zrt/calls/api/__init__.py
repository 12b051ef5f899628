"""What users hold: futures, maps, iterators and actors' handles. They work in any process."""
