"""The search of a large version. Importing a module here compiles it: as a version loads, and never as it predicts.

numba's cache watches only a kernel's own file, so after a change here touch them all.
"""
