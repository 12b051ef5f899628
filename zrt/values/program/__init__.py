"""The user's program, as another process needs it: functions, classes and their variables.

Whatever must keep its identity from one message to the next (a script's globals and classes, a
graph's callables) travels as `parts`, made by an `Exporter` and loaded once by an `Importer`.
"""
