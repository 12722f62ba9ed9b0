"""The user's own images, in folders, tables or arrays.

`reading.py` turns `data.path` into a `Catalog`, which lists each image with its labels, split and
group. `loading.py` checks that list, cuts the missing splits and decodes the images.
"""
