"""The user's program, as a call needs it in another process: its code and its variables.

- `structure`, `reach`, `leaves`: what objects hold, and telling cheaply that none has changed.
- `homes`, `snapshots`: where each object is in other processes, and patches for its changes.
- `additions`, `caches`: what has been set on imported code, and what `functools` caches hold.
- `variables`, `capture`: a call's manifest, which has the version of all that its code reaches.
- `importer`, `patches`: loading each part once, and bringing a process to a manifest.
"""
