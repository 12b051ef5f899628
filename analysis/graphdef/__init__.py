"""Between GraphDefs and the IR: importing, validating and exporting."""
