"""From saved runs to tables, charts and the docs."""
