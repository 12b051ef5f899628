"""Users' functions and values, pickled so that they behave elsewhere as they do at home.

`values` is the way in. Whatever must keep its identity from one message to the next (a script's
globals and classes, a graph's callables) travels as `parts`, made by an `Exporter` and loaded once
by an `Importer`.
"""
