"""Images with any number of bands, and scenes whose pixels are the samples.

Each band is scaled by its own range to the grey levels 0 to 255, but stays in float32, so none of
its depth is lost. From there on, it is treated as any image's channel is.
"""
