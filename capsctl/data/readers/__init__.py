"""Decoders for the kinds of file that Pillow reads in part or not at all."""
