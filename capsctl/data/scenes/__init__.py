"""One scene of many bands with a label map, in which each labelled pixel is a sample.

`files.py` finds the scene and its map, `areas.py` splits the pixels, and `patches.py` cuts the
square around a pixel whenever a batch needs it. `loading.py` joins those steps.
"""
